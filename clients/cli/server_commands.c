#include "clients/cli/files.h"
#include "clients/cli/table.h"
#include "protocol/name.h"

#include <gnutls/crypto.h>
#include <stdio.h>
#include <string.h>

static const char *durability_text(const char *durability) {
    if (strcmp(durability, "sync") == 0) return "on disk before each reply";
    return strcmp(durability, "deferred") == 0 ? "on disk at each checkpoint" : "in memory only";
}

static void show_server(const json_t *server) {
    const json_t *memory = json_object_get(server, "memory");
    printf("tensord  %s\ndevice   %s (%s)\ntenant   %s\n", string_at(server, "version"),
           string_at(server, "device"), string_at(server, "device_description"),
           string_at(server, "tenant"));
    printf("memory   %s of %s\nstate    %s\n",
           size_text((size_t)json_integer_value(json_object_get(memory, "used"))).text,
           size_text((size_t)json_integer_value(json_object_get(memory, "limit"))).text,
           durability_text(string_at(server, "durability")));
}

Status show_status(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"GET", "/v2"}, show_server);
}

static void show_op_list(const json_t *reply) {
    print_members(json_object_get(reply, "ops"), (const char *[]){"name", "summary", NULL});
}

static void show_op(const json_t *op) {
    printf("%s: %s\n", string_at(op, "name"), string_at(op, "summary"));
    print_section(op, "inputs",
                  (const char *[]){"name", "kind", "optional", "rank", "gradient", NULL});
    print_section(op, "outputs", (const char *[]){"name", NULL});
    print_section(op, "parameters",
                  (const char *[]){"name", "kind", "required", "default", "choices", NULL});
}

Status show_ops(Invocation *invocation) {
    if (invocation->word_count == 0)
        return ask(invocation, &(TensordRequest){"GET", "/v2/ops"}, show_op_list);
    return ask(invocation, &(TensordRequest){"GET", "/v2/ops/{name}", invocation->words[0]},
               show_op);
}

Status show_metrics(Invocation *invocation) {
    return download(invocation, &(TensordRequest){"GET", "/metrics"});
}

Status save_checkpoint(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"POST", "/v2/checkpoint"}, NULL);
}

static void write_hex(char *text, const unsigned char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

Status make_token(Invocation *invocation) {
    enum { BYTES = 32 };
    unsigned char bytes[BYTES];
    char token[2 * BYTES + 1];
    char hash[2 * BYTES + 1];
    TRY(name_check(invocation->words[0]));
    if (gnutls_rnd(GNUTLS_RND_KEY, bytes, sizeof bytes) < 0)
        return fail(STATUS_INTERNAL, "the system gives no random numbers");
    write_hex(token, bytes, BYTES);
    if (gnutls_hash_fast(GNUTLS_DIG_SHA256, token, strlen(token), bytes) < 0)
        return fail_out_of_host_memory();
    write_hex(hash, bytes, BYTES);
    Text name = {0};
    text_append_quoted(&name, invocation->words[0]);
    if (!name.failed)
        printf(invocation->json
                   ? "{\"token\":\"%s\",\"entry\":{\"name\":%s,\"token_sha256\":\"%s\"}}\n"
                   : "The token, which is shown only now:\n  TENSORD_TOKEN=%s\nIts entry in the "
                     "list of --tenants:\n  {\"name\":%s,\"token_sha256\":\"%s\"}\n",
               token, name.data, hash);
    const Status status = text_status(&name);
    text_free(&name);
    return status;
}

Status send_request(Invocation *invocation) {
    Text file = {0};
    Status status = invocation->word_count > 2 ? read_file(invocation->words[2], &file) : STATUS_OK;
    const char *headers[] = {"Content-Type: application/json", NULL};
    if (status == STATUS_OK)
        status = download(invocation,
                          &(TensordRequest){invocation->words[0], invocation->words[1],
                                            .headers = headers, .bytes = file.data, file.size});
    text_free(&file);
    return status;
}
