#include "clients/cli/assignment.h"
#include "clients/cli/command.h"
#include "clients/cli/table.h"

#include <string.h>

#define OPTIMIZER "/v2/optimizers/{name}"

static void show_list(const json_t *reply) {
    print_members(json_object_get(reply, "optimizers"),
                  (const char *[]){"name", "algorithm", "lr", "step", "pending", NULL});
}

static void show_one(const json_t *optimizer) {
    Table table = {0};
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)optimizer, key, value) {
        const bool is_losses = strcmp(key, "losses") == 0;
        if (is_losses) value = json_array_get(json_array_get(value, json_array_size(value) - 1), 1);
        if (!value || strcmp(key, "groups") == 0) continue;
        table_add(&table, "%s", is_losses ? "last loss" : key);
        table_add_json(&table, value);
        table_end_row(&table);
    }
    table_print(&table);
    const json_t *groups = json_object_get(optimizer, "groups");
    if (groups) print_members(groups, (const char *[]){"lr", "weight_decay", "params", NULL});
}

Status list_optimizers(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"GET", "/v2/optimizers"}, show_list);
}

Status show_optimizer(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"GET", OPTIMIZER, invocation->words[0]}, show_one);
}

static Status send_settings(Invocation *invocation, const char *method) {
    Text json = {0};
    text_append_string(&json, "{");
    Status status =
        append_settings(&json, invocation->words + 1, invocation->word_count - 1, "params");
    if (status == STATUS_OK)
        status = ask(invocation,
                     &(TensordRequest){method, OPTIMIZER, invocation->words[0], .json = json.data},
                     NULL);
    text_free(&json);
    return status;
}

Status create_optimizer(Invocation *invocation) {
    return send_settings(invocation, "PUT");
}

Status change_optimizer(Invocation *invocation) {
    return send_settings(invocation, "PATCH");
}

Status wait_for_optimizer(Invocation *invocation) {
    char **words = invocation->words;
    const char *seconds = invocation->word_count > 2 ? words[2] : "30";
    const char *query[] = {"wait_step", words[1], "timeout", seconds, NULL};
    const TensordRequest request = {"GET", OPTIMIZER, words[0], query,
                                    .waits = strtod(seconds, NULL)};
    TensordReply *reply = NULL;
    TRY(checked(invocation, tensord_request(invocation->client, &request, &reply)));
    json_t *optimizer = json_loadb(reply->body, reply->size, 0, NULL);
    const json_int_t step = json_integer_value(json_object_get(optimizer, "step"));
    if (invocation->json) puts(reply->body);
    json_decref(optimizer);
    tensord_free(reply);
    if ((double)step >= strtod(words[1], NULL)) return STATUS_OK;
    invocation->failure = TENSORD_REFUSED;
    return fail(STATUS_TIMEOUT, "the time is up, and optimizer \"%s\" is at step %lld", words[0],
                step);
}

Status reset_optimizer(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"POST", OPTIMIZER "/reset", invocation->words[0]},
               NULL);
}

Status remove_optimizer(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"DELETE", OPTIMIZER, invocation->words[0]}, NULL);
}

Status save_optimizer(Invocation *invocation) {
    invocation->output = invocation->words[1];
    return download(invocation, &(TensordRequest){"GET", OPTIMIZER "/state", invocation->words[0]});
}

Status load_optimizer(Invocation *invocation) {
    return upload(invocation, (TensordRequest){"PUT", OPTIMIZER "/state", invocation->words[0]},
                  invocation->words[1], NULL);
}
