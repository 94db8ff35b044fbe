// Whatever the daemon accepted, it restores; and no way round a count is accepted.
#include "tests/api/api.h"
#include "tests/api/bulk.h"

#include <pthread.h>
#include <stdatomic.h>

static void start(const char *options) {
    api_start(format("--state-dir %s/state %s", scratch_folder, options));
}

static size_t tensor_count(void) {
    return (size_t)metric("tensors{");
}

// A program that stores three outputs under the prefix.
static const char *three_stores(const char *prefix) {
    return format("{'steps':[{'op':'relu','inputs':{'x':[1]},'outputs':{'y':'a'}},"
                  "{'op':'relu','inputs':{'x':[2]},'outputs':{'y':'b'}},"
                  "{'op':'relu','inputs':{'x':[3]},'outputs':{'y':'c'}}],"
                  "'parameters':{'store.a':'%sa','store.b':'%sb','store.c':'%sc'}}",
                  prefix, prefix, prefix);
}

TEST(new_names_are_counted_together) {
    start("--max-tensors 2");
    expect("POST /v2/run", three_stores(""), "413 too_large: --max-tensors");
    expect("PUT /v2/models/three", three_stores(""));
    expect(INFER("three"), "{}", "413 too_large: --max-tensors");
    Text file = zeros_file("", 3, 1);
    expect("POST /v2/tensors", NULL, "413 too_large: --max-tensors", file.data, file.size);
    text_free(&file);
    put_tensor("w", "[1]");
    expect("PUT /v2/optimizers/o", "{'params':['w']}");
    expect("POST /v2/run",
           "{'steps':[{'op':'relu','inputs':{'x':'w'}},"
           "{'op':'mse_loss','inputs':{'y_pred':'y','y_true':[0]}},"
           "{'op':'minimize','inputs':{'loss':'loss'},'parameters':{'optimizer':'o'}}],"
           "'parameters':{'store.y':'a','store.loss':'b'}}",
           "413 too_large: --max-tensors");
    start("--max-tensors 2");
    assert_int_equal(tensor_count(), 1);
}

TEST(only_new_names_and_only_those_that_were_made_take_room) {
    start("--max-tensors 3");
    put_tensor("a", "[0]");
    expect(INFER("index_select"), "{'inputs':{'x':'a','index':[7]},'parameters':{'store.y':'b'}}",
           "400 bad_data: out of range");
    expect("POST /v2/run", three_stores(""));
    expect("POST /v2/run", three_stores(""));
    expect_tensor("c", "[3]");
}

enum { RACERS = 9, ROUNDS = 40, ROOM = 7 };

static pthread_barrier_t barrier;
static atomic_size_t racers_started;
static atomic_size_t tensors_acknowledged;

static void *race(void *unused) {
    const size_t racer = racers_started++;
    Client own = {.port = tensord.port};
    Text file = zeros_file(format("file%zu.", racer), 2, 1);
    for (int round = 0; round < ROUNDS; round++) {
        // Each makes one tensor more than the last.
        const Request requests[] = {{format("PUT /v2/tensors/put%zu", racer), "[1]"},
                                    {"POST /v2/tensors", .bytes = file.data, .size = file.size},
                                    {"POST /v2/run", three_stores(format("run%zu", racer))}};
        const size_t kind = racer % COUNT_OF(requests);
        pthread_barrier_wait(&barrier);
        if (client_send(&own, &requests[kind])->status == 200) tensors_acknowledged += kind + 1;
        pthread_barrier_wait(&barrier);
    }
    text_free(&file);
    client_close(&own);
    return unused;
}

static size_t delete_tensors(void) {
    json_t *list = json_incref(json_object_get(expect("GET /v2/tensors")->json, "tensors"));
    const size_t count = json_array_size(list);
    for (size_t i = 0; i < count; i++)
        expect(format("DELETE /v2/tensors/%s", escaped_name(json_array_get(list, i))));
    json_decref(list);
    return count;
}

TEST(requests_at_once_share_the_room) {
    start(format("--max-tensors %d", ROOM));
    pthread_t threads[RACERS];
    pthread_barrier_init(&barrier, NULL, RACERS + 1);
    for (int i = 0; i < RACERS; i++) pthread_create(&threads[i], NULL, race, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
        const size_t made = delete_tensors();
        // One of three is refused only if fewer than three fit.
        if (made != atomic_exchange(&tensors_acknowledged, 0) || made > ROOM || made + 3 <= ROOM)
            report_unmet("round %d made %zu tensors", round, made);
    }
    for (int i = 0; i < RACERS; i++) pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&barrier);
}

// Release 0.1.0 let a tenant pass the limit, which leaves the same state as lowering it does.
TEST(more_tensors_than_the_limit_open_and_cannot_grow) {
    start("");
    expect("POST /v2/run", three_stores(""));
    start("--max-tensors 2");
    expect_tensor("a", "[1]");
    expect_tensor("b", "[2]");
    expect_tensor("c", "[3]");
    expect("PUT /v2/tensors/d", "[4]", "507: --max-tensors");
    put_tensor("a", "[5]");
    expect("POST /v2/tensors/a/move", "{'to':'d'}");
    start("--max-tensors 2");
    expect_tensor("d", "[5]");
}

// Each quote in a name takes two bytes of JSON, so that few names are needed.
TEST(a_definition_that_has_outgrown_a_request_opens) {
    enum { GROUPS = 4096, EACH = 8, QUOTES = 249 };
    char prefix[QUOTES + 1] = {0};
    memset(prefix, '"', QUOTES);
    Text definition = {0};
    Text change = {0};
    text_append_string(&definition, "{'algorithm':'sgd','groups':[{'params':[");
    text_append_string(&change, "{'groups':[");
    for (size_t i = 0; i < (size_t)GROUPS * EACH; i++) {
        if (i > 0) text_append_string(&definition, i % EACH ? "," : "]},{'params':[");
        text_append_quoted(&definition, format("%s%zu", prefix, i));
    }
    append_numbered(&change, "{'lr':1,'weight_decay':1,'momentum':0,'dampening':0,'maximize':true}",
                    GROUPS);
    text_append_string(&definition, "]}]}");
    text_append_string(&change, "]}");
    // The change's braces and numbers do not count.
    assert_true(definition.size < 16 << 20 &&
                definition.size + change.size - 7UL * GROUPS > 16 << 20);

    start("");
    put_zeros(prefix, (size_t)GROUPS * EACH, 0);
    expect("PUT /v2/optimizers/o", definition.data);
    json_t *before = json_incref(expect("PATCH /v2/optimizers/o", change.data)->json);
    start("");
    assert_true(json_equal(expect("GET /v2/optimizers/o")->json, before));
    json_decref(before);
    text_free(&definition);
    text_free(&change);
}

// The manifest has three bytes for each that is not UTF-8, and nothing reads an ignored parameter.
TEST(a_program_that_grows_in_the_manifest_opens) {
    Text program = {0};
    text_append_string(&program, "{'steps':[{'op':'relu','inputs':{'x':[2]}}],"
                                 "'parameters':{'triton_note':[0");
    while (program.size < 1 << 19) text_append_string(&program, "\xFF");
    text_append_string(&program, "]}}");
    start("");
    expect("PUT /v2/models/m", program.data);
    text_free(&program);
    start("");
    expect(INFER("m"), "{}", "{'outputs':[{'data':[2]}]}");
}

TEST(the_longest_names_open) {
    const char *name = format("%0255d", 7);
    const char *const path = strdup(format("/v2/optimizers/%s", name));
    const char *const step =
        strdup(format("{'inputs':{'%s':[1]},'parameters':{'worker':'%s'}}", name, name));
    const char *const key = strdup(format("Idempotency-Key: %s", name));
    start("");
    expect(format("PUT /v2/tensors/%s?datatype=BF16&ttl=1000000000", name), "[1]");
    expect(format("PUT %s", path),
           format("{'params':['%s'],'amsgrad':true,'accumulate':2,'lr':0.5}", name));
    expect(
        format("PUT /v2/models/%s", name),
        format("{'steps':[{'op':'relu','inputs':{'x':'%s'},'outputs':{'y':'%s'}}]}", name, name));
    expect(format("POST %s/step", path), step, .headers = {key});
    start("");
    expect_header(expect(format("POST %s/step", path), step, .headers = {key}),
                  "Idempotent-Replayed", "true");
    expect(format("POST %s/step", path), step, "409 already_applied");
    expect(format("POST %s/flush", path), "{}", "{'parameters':{'step':1}}");
    expect(format(INFER("%0255d"), 7), "{}", "{'outputs':[{'data':[0.5]}]}");
    free((void *)path);
    free((void *)step);
    free((void *)key);
}

// Several batches of them lie between those that stay.
TEST(many_restored_tensors_expire_together) {
    enum { COUNT = 900 };
    start("");
    for (int i = 0; i < COUNT; i++)
        expect(format("PUT /v2/tensors/%d?ttl=%d", i, i % 3 ? 1 : 1000), "[1]");
    start("");
    for (int attempts = 0; tensor_count() > COUNT / 3;) assert_true(retry(&attempts));
    for (int i = 0; i < COUNT; i += 3) expect(format("DELETE /v2/tensors/%d", i));
    assert_int_equal(tensor_count(), 0);
}

int main(void) {
    allow_many_locks();
    const struct CMUnitTest tests[] = {
        api_test_alone(new_names_are_counted_together),
        api_test_alone(only_new_names_and_only_those_that_were_made_take_room),
        api_test_alone(requests_at_once_share_the_room),
        api_test_alone(more_tensors_than_the_limit_open_and_cannot_grow),
        api_test_alone(a_definition_that_has_outgrown_a_request_opens),
        api_test_alone(a_program_that_grows_in_the_manifest_opens),
        api_test_alone(the_longest_names_open),
        api_test_alone(many_restored_tensors_expire_together),
    };
    return run_api_tests(tests);
}
