// Calls that are joined. A batch that waits long and starts when it is full has known members.
#include "tests/api/api.h"
#include "tests/api/caller.h"
#include "tests/api/steps.h"
#include "tests/api/wire.h"

#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define NET "/v2/models/net"
#define DECLARE(name, datatype, shape)                                                             \
    "{'name':'" name "','datatype':'" datatype "','shape':" shape "}"
#define X DECLARE("x", "FP32", "[-1,2]")
#define WHEN_FULL(rows)                                                                            \
    "'max_batch_size':" #rows ",'dynamic_batching':{'max_queue_delay_microseconds':60000000}"
#define AT_ONCE "'dynamic_batching':{}"
#define LAYER OP("linear", "'x':'x','weight':'w'", "'y':'y'")
#define LOOK_UP OP("embedding", "'x':'ids','weight':'w'", "'y':'y'")
#define IDS DECLARE("ids", "INT64", "[-1]")
#define FULL_OF(count) "{'model_stats':[{'batch_stats':[" count "]}]}"

static void start(Caller *caller) {
    if (!caller->request.line) caller->request.line = INFER("net");
    caller->client.port = tensord.port;
    caller_start(caller);
}

static const Reply *await(Caller *caller) {
    const Reply *reply = caller_join(caller);
    check_reply(&caller->request, reply);
    return reply;
}

#define call_together(...) call_all((Caller[]){__VA_ARGS__}, COUNT_OF(((Caller[]){__VA_ARGS__})))
#define CALL(...)                                                                                  \
    {                                                                                              \
        {                                                                                          \
            NULL, __VA_ARGS__                                                                      \
        }                                                                                          \
    }

static void call_all(Caller *callers, size_t count) {
    for (size_t i = 0; i < count; i++) start(&callers[i]);
    for (size_t i = 0; i < count; i++) {
        await(&callers[i]);
        client_close(&callers[i].client);
    }
}

static void store(const char *inputs, const char *steps, const char *batching) {
    put_tensor("w", "[[1,0],[0,1],[1,1]]");
    expect("PUT " NET, format("{'inputs':[%s],'steps':[%s],%s}", inputs, steps, batching));
}

static void expect_counts(int rows, int executions) {
    expect(
        "GET " NET "/stats", NULL,
        format("{'model_stats':[{'inference_count':%d,'execution_count':%d}]}", rows, executions));
}

TEST(the_configuration_is_tritons) {
    store(X, LAYER, AT_ONCE);
    expect("GET " NET "/config", NULL,
           "{'max_batch_size':256,'dynamic_batching':{'max_queue_delay_microseconds':0},"
           "'input':[{'dims':[2]}],'output':[{'dims':[3]}]}");
    expect("GET " NET, NULL, "{'inputs':[{'shape':[-1,2]}],'outputs':[{'shape':[-1,3]}]}");
    const char *const refused[][2] = {
        {"'dynamic_batching':true", "400 bad_request: an object"},
        {"'dynamic_batching':{'preferred_batch_size':[4]}", "400: preferred_batch_size"},
        {"'dynamic_batching':{'max_queue_delay_microseconds':-1}", "400 bad_parameter"},
        {"'max_batch_size':8", "400 bad_request: needs"},
        {"'max_batch_size':4097," AT_ONCE, "400 bad_parameter: max_batch_size"}};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        expect("PUT " NET, format("{'inputs':[" X "],'steps':[" LAYER "],%s}", refused[i][0]),
               refused[i][1]);
    expect(RUN, "{'inputs':{'x':[[1,2]]},'steps':[" LAYER "]," AT_ONCE "}",
           "400: dynamic_batching");
}

TEST(what_cannot_be_batched_is_refused_by_its_step) {
    put_tensor("w", "[[1,0],[0,1],[1,1]]");
    put_tensor("seed", "{'datatype':'INT64','data':[1,0]}");
    expect("PUT /v2/optimizers/opt", HALVING);
#define THEN(op, inputs, parameters) LAYER "," OP_WITH(op, inputs, "", parameters)
    const char *const refused[][2] = {
        {THEN("softmax", "'x':'y'", "'dim':0"),
         "step 1 (softmax): it works across the rows of 'y'"},
        {THEN("mean", "'x':'y'", ""), "step 1 (mean)"},
        {THEN("slice", "'x':'y'", "'end':1"), "step 1 (slice)"},
        {THEN("reshape", "'x':'y'", "'shape':[-1,2]"), "step 1 (reshape)"},
        {THEN("reshape", "'x':'y'", "'shape':[3,-1]"), "step 1 (reshape)"},
        {THEN("add", "'a':'x','b':'w'", ""),
         "step 1 (add): dimension 0 of 'w' runs along the rows"},
        {THEN("matmul", "'a':'y','b':'y'", "'transpose_b':true"), "step 1 (matmul): it pairs"},
        {THEN("relu_grad", "'x':'y','grad_y':'y'", ""), "step 1 (relu_grad): this op is not known"},
        {LAYER "," OP_WITH("permute", "'x':'y'", "'y':'z'", "'dims':[1,0]"),
         "output 'z' does not have the rows"},
        {THEN("dropout", "'x':'y','generator':'seed'", ""), "step 1 (dropout): it changes"},
        {LAYER "," UNARY("mean", "y", "loss") "," MINIMIZE("loss"),
         "step 2 (minimize): it changes"},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        expect("PUT " NET, format("{'inputs':[" X "],'steps':[%s]," AT_ONCE "}", refused[i][0]),
               format("400 bad_program: %s", refused[i][1]));
    expect("PUT " NET,
           "{'inputs':[" X "],'steps':[" LAYER "],'parameters':{'store.y':'kept'}," AT_ONCE "}",
           "400 bad_program: store.y");
    expect("PUT " NET,
           "{'inputs':[" DECLARE("x", "FP32", "[1,2]") "],'steps':[" LAYER "]," AT_ONCE "}",
           "400 bad_program: dimension 0 must be -1");
    expect("PUT " NET, "{'steps':[" UNARY("relu", "w", "y") "]," AT_ONCE "}", "400: no input");
}

TEST(each_call_gets_its_own_rows) {
    static const float raw[] = {5, 6};
    store(X, LAYER, WHEN_FULL(5));
    call_together(
        CALL("{'id':'a','inputs':{'x':[[1,2]]}}",
             "{'id':'a','outputs':[{'shape':[1,3],'data':[1,2,3]}]}"),
        CALL("{'inputs':{'x':[[3,4],[0,7]]}}",
             "{'outputs':[{'shape':[2,3],'data':[3,4,7,0,7,7]}]}"),
        CALL("{'inputs':{'x':[[8,1]]},'outputs':['y']}", "{'outputs':[{'data':[8,1,9]}]}"),
        CALL(NULL, "{'outputs':[{'parameters':{'binary_data_size':12}}]}", BYTES(raw),
             {RAW_INPUT}));
    expect("GET " NET "/stats", NULL,
           "{'model_stats':[{'inference_count':5,'execution_count':1,'inference_stats':{'success':"
           "{'count':4}},'batch_stats':[{'batch_size':5,'compute_infer':{'count':1}}]}]}");
}

TEST(metrics_count_batches_by_their_rows) {
    store(X, LAYER, WHEN_FULL(3));
    call_together(CALL("{'inputs':{'x':[[1,2]]}}"), CALL("{'inputs':{'x':[[1,2],[3,4]]}}"));
    expect(INFER("net"), "{'inputs':{'x':[[1,2]]},'parameters':{'profile':true}}");
#define OF_NET "{tenant=\"default\",model=\"net\""
    assert_int_equal(metric("model_calls_total" OF_NET), 3);
    assert_int_equal(metric("model_batch_rows_bucket" OF_NET ",le=\"2\""), 1);
    assert_int_equal(metric("model_batch_rows_bucket" OF_NET ",le=\"4\""), 2);
    assert_int_equal(metric("model_batch_rows_sum" OF_NET), 4);
    assert_int_equal(metric("model_batch_rows_count" OF_NET), 2);
    assert_true(metric("model_device_seconds_total" OF_NET) > 0);
    assert_true(metric("model_queued_calls" OF_NET) + metric("model_running_calls" OF_NET) == 0);
}

TEST(each_members_session_is_charged_for_its_rows) {
    char headers[2][128];
    for (int i = 0; i < 2; i++)
        snprintf(headers[i], sizeof headers[i], "Tensord-Session: %s",
                 json_string_value(json_object_get(expect("POST /v2/sessions", "{}")->json, "id")));
    store(X, LAYER, WHEN_FULL(3));
    call_together(CALL("{'inputs':{'x':[[1,2]]}}", .headers = {headers[0]}),
                  CALL("{'inputs':{'x':[[1,2],[3,4]]}}", .headers = {headers[1]}));
    const json_t *sessions = json_object_get(expect("GET /v2/usage")->json, "sessions");
    double seconds[2];
    for (size_t i = 0; i < 2; i++)
        seconds[i] =
            json_number_value(json_object_get(json_array_get(sessions, i), "device_seconds"));
    assert_true(seconds[1] > 0);
    assert_true(fabs(seconds[1] - 2 * seconds[0]) < 3e-6);
    for (int i = 0; i < 2; i++)
        expect(format("DELETE /v2/sessions/%s", strchr(headers[i], ' ') + 1));
}

TEST(only_calls_of_like_shapes_and_outputs_are_joined) {
    store(DECLARE("a", "FP32", "[-1,-1]") "," DECLARE("b", "FP32", "[-1,1]"),
          BINARY("add", "a", "b", "sum") "," BINARY("mul", "a", "b", "product"), WHEN_FULL(2));
    call_together(
        CALL("{'inputs':{'a':[[1]],'b':[[2]]}}", "{'outputs':[{'data':[3]},{'data':[2]}]}"),
        CALL("{'inputs':{'a':[[1,2]],'b':[[3]]}}", "{'outputs':[{'data':[4,5]},{'data':[3,6]}]}"),
        CALL("{'inputs':{'a':[[7]],'b':[[2]]},'outputs':['product']}",
             "{'outputs':[{'data':[14]}]}"),
        CALL("{'inputs':{'b':[[5]],'a':[[4]]}}", "{'outputs':[{'data':[9]},{'data':[20]}]}"),
        CALL("{'inputs':{'a':[[0,5]],'b':[[2]]}}", "{'outputs':[{'data':[2,7]},{'data':[0,10]}]}"),
        CALL("{'inputs':{'a':[[3]],'b':[[3]]},'outputs':['product']}",
             "{'outputs':[{'data':[9]}]}"));
    expect_counts(6, 3);
    // One of these inputs is broadcast over the other's rows.
    expect(INFER("net"), "{'inputs':{'a':[[1]],'b':[[1],[2]]}}", "{'outputs':[{'data':[2,3]},{}]}");
}

// Each would otherwise wait for a minute.
TEST(some_calls_run_alone) {
    store(X, LAYER, WHEN_FULL(3));
    put_tensor("rows", "[[1,2]]");
    expect(INFER("net"), "{'inputs':{'x':[[1,2]]},'parameters':{'store.y':'kept'}}");
    expect_tensor("kept", "[1,2,3]");
    expect(INFER("net"), "{'inputs':{'x':'rows'}}", "{'outputs':[{'data':[1,2,3]}]}");
    expect(INFER("net"), "{'inputs':{'x':[[1,2]]},'parameters':{'repeat':2}}");
    expect(INFER("net"), "{'inputs':{'x':{'shape':[0,2],'data':[]}}}",
           "{'outputs':[{'shape':[0,3]}]}");
    expect(INFER("net"), "{'inputs':{'x':[[1,2],[1,2],[1,2],[1,2],[1,2]]}}");
    expect(INFER("net"), "{'inputs':{'x':[[1,2,3]]}}", "400 shape_mismatch");
    expect_counts(8, 5);
    expect("GET " NET "/stats", NULL,
           FULL_OF("{'batch_size':0},{'batch_size':1},{'batch_size':8}"));
}

TEST(a_lone_call_runs_after_the_delay) {
    store(X, LAYER, "'dynamic_batching':{'max_queue_delay_microseconds':200000}");
    expect(INFER("net"), "{'inputs':{'x':[[1,2]]}}", "{'outputs':[{'data':[1,2,3]}]}");
    const json_t *model =
        json_array_get(json_object_get(expect("GET " NET "/stats")->json, "model_stats"), 0);
    const json_t *queue = json_object_get(json_object_get(model, "inference_stats"), "queue");
    assert_true(json_integer_value(json_object_get(queue, "ns")) >= 100000000);
}

#define FINDS(id, row) CALL("{'inputs':{'ids':[" #id "]}}", "{'outputs':[{'data':" row "}]}")
#define MISSES(ids, element)                                                                       \
    CALL("{'inputs':{'ids':" ids "}}", "400 bad_data: element " #element " is")

TEST(bad_data_drops_one_member_and_the_rest_stay_batched) {
    store(IDS, LOOK_UP, WHEN_FULL(7));
    call_together(FINDS(0, "[1,0]"), FINDS(1, "[0,1]"), MISSES("[2,3]", 1), FINDS(2, "[1,1]"),
                  FINDS(1, "[0,1]"), FINDS(0, "[1,0]"));
    expect("GET " NET "/stats", NULL, FULL_OF("{'batch_size':5,'compute_infer':{'count':1}}"));
    call_together(MISSES("[9]", 0), MISSES("[8]", 0), MISSES("[7]", 0), FINDS(2, "[1,1]"),
                  MISSES("[-5]", 0), MISSES("[3]", 0), FINDS(0, "[1,0]"));
}

static void await_queued(int count) {
    for (int attempts = 0; retry(&attempts);)
        if ((int)json_array_size(json_object_get(expect("GET /v2/requests")->json, "requests")) ==
            count)
            return;
    fail_test("there never were %d requests", count);
}

TEST(a_member_that_times_out_is_cancelled_or_leaves_is_dropped_alone) {
    static const char body[] = "{\"inputs\":{\"ids\":[0]}}";
    store(IDS, LOOK_UP, WHEN_FULL(3));
    Caller cancelled = CALL("{'inputs':{'ids':[0]}}", "409 cancelled");
    Caller patient = FINDS(2, "[1,1]");
    start(&cancelled);
    await_queued(1);
    const json_t *listed = json_array_get(json_object_get(client.reply.json, "requests"), 0);
    char *cancel =
        strdup(format("DELETE /v2/requests/%s", json_string_value(json_object_get(listed, "id"))));
    start(&patient);
    await_queued(2);
    expect(cancel);
    free(cancel);
    await(&cancelled);
    expect_answer(INFER("net"), "{'inputs':{'ids':[0]},'parameters':{'timeout':2000}}",
                  "408 timeout");
    const int socket = wire_request(INFER("net"), format("Content-Length: %zu\r\n", strlen(body)));
    wire_send(socket, body, strlen(body));
    await_queued(2);
    close(socket);
    await_queued(1);
    call_together(FINDS(0, "[1,0]"), FINDS(1, "[0,1]"));
    await(&patient);
    expect_counts(3, 1);
    client_close(&cancelled.client);
    client_close(&patient.client);
}

// Waits until `count` are listed and one has had the device. Returns what cancels the one with that
// id.
static const char *await_running_call(size_t count, size_t id) {
    for (int attempts = 0; retry(&attempts);) {
        const json_t *listed = json_object_get(expect("GET /v2/requests")->json, "requests");
        const char *number = NULL;
        double seconds = 0;
        for (size_t i = 0; i < json_array_size(listed); i++) {
            const json_t *each = json_array_get(listed, i);
            seconds += json_number_value(json_object_get(each, "device_seconds"));
            if (strtoul(json_string_value(json_object_get(each, "request_id")), NULL, 10) == id)
                number = json_string_value(json_object_get(each, "id"));
        }
        if (json_array_size(listed) == count && seconds > 0 && number)
            return format("DELETE /v2/requests/%s", number);
    }
    fail_test("there never were %zu requests that ran", count);
}

// The program is so long that the test would give up before it ends. The first call leads.
TEST(a_running_batch_outlasts_any_one_member) {
    enum { CALLERS = 4, PRODUCTS = 4000 };
    static const size_t order[CALLERS] = {2, 0, 3, 1};
    const int size = strcmp(test_device(), "cpu") == 0 ? 1024 : 4096;
    expect(format("PUT /v2/tensors/m?shape=%d,%d&fill=0", size, size));
    Text text = {0};
    text_append_string(&text, "{'inputs':[" X "],'steps':[" UNARY("detach", "m", "p") ",");
    for (int i = 0; i < PRODUCTS; i++)
        text_append_string(&text, BINARY("matmul", "p", "m", "p") ",");
    text_append_string(&text, UNARY("mean", "p", "mean") "," BINARY("add", "x", "mean",
                                                                    "y") "]," WHEN_FULL(4) "}");
    expect("PUT " NET, text.data);
    text_free(&text);
    Caller callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i] =
            (Caller)CALL(strdup(format("{'id':'%d','inputs':{'x':[[1,2]]}}", i)), "409 cancelled");
        start(&callers[i]);
        await_queued(i + 1);
    }
    for (int i = 0; i < CALLERS; i++) {
        Caller *caller = &callers[order[i]];
        expect(await_running_call(CALLERS - (size_t)i, order[i]));
        await(caller);
        client_close(&caller->client);
        free((void *)caller->request.json);
    }
}

TEST(waiting_calls_count_against_the_queues_limit) {
    store(X, LAYER, WHEN_FULL(4));
    Caller callers[] = {CALL("{'inputs':{'x':[[1,2]]}}", "503 unavailable"),
                        CALL("{'inputs':{'x':[[1,2]]}}", "503 unavailable")};
    for (size_t i = 0; i < COUNT_OF(callers); i++) start(&callers[i]);
    await_queued(2);
    assert_int_equal(metric("model_queued_calls" OF_NET), 2);
    expect_header(expect_answer(INFER("net"), "{'inputs':{'x':[[1,2]]}}", "503 busy: --max-queue"),
                  "Retry-After", "1");
    // They do not hold up a drain.
    api_stop();
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        await(&callers[i]);
        client_close(&callers[i].client);
    }
}

// The rows are then dimension 1 of the indices, so the fault's place points at others.
TEST(a_fault_that_misleads_still_reaches_only_its_own_call) {
    store(DECLARE("pairs", "INT64", "[-1,2]"),
          OP_WITH("permute", "'x':'pairs'", "'y':'ids'", "'dims':[1,0]") "," LOOK_UP "," OP_WITH(
              "sum", "'x':'y'", "'y':'total'", "'dim':0"),
          WHEN_FULL(4));
#define PAIR(ids, expected) CALL("{'inputs':{'pairs':[" ids "]}}", expected)
    call_together(PAIR("[0,1]", "{'outputs':[{'data':[1,1]}]}"), PAIR("[0,3]", "400 bad_data"),
                  PAIR("[2,2]", "{'outputs':[{'data':[2,2]}]}"),
                  PAIR("[1,1]", "{'outputs':[{'data':[0,2]}]}"));
}

// Whether the pairs straddle rows depends on a length that the definition leaves free.
TEST(rows_are_proved_apart_again_for_each_shape) {
    store(DECLARE("x", "FP32", "[-1,-1]"),
          OP_WITH("reshape", "'x':'x'", "'y':'y'", "'shape':[-1,2]"), WHEN_FULL(2));
    call_together(
        CALL("{'inputs':{'x':[[1,2,3,4]]}}", "{'outputs':[{'shape':[2,2],'data':[1,2,3,4]}]}"),
        CALL("{'inputs':{'x':[[5,6,7,8]]}}", "{'outputs':[{'shape':[2,2],'data':[5,6,7,8]}]}"));
    call_together(CALL("{'inputs':{'x':[[1,2,3]]}}", "400: step 0 (reshape)"),
                  CALL("{'inputs':{'x':[[4,5,6]]}}", "400: step 0 (reshape)"));
    expect_counts(2, 1);
}

// Rows of these widths are staged, come to the host together, and stay on the device.
TEST(large_inputs_and_outputs) {
    enum { CALLERS = 5 };
    static const size_t widths[] = {1000, 30001, 70001, 200001};
    store(DECLARE("x", "INT32", "[-1,-1]"), UNARY("neg", "x", "y"), WHEN_FULL(6));
    for (size_t round = 0; round < COUNT_OF(widths); round++) {
        const size_t width = widths[round];
        int32_t *data = malloc((CALLERS + 1) * width * sizeof *data);
        for (size_t i = 0; i < (CALLERS + 1) * width; i++) data[i] = (int32_t)i;
        Caller callers[CALLERS];
        for (size_t i = 0; i < CALLERS; i++) {
            const size_t rows = i + 1 < CALLERS ? 1 : 2;
            callers[i] = (Caller){{format(INFER("net") "?shape=%zu,%zu", rows, width),
                                   NULL,
                                   NULL,
                                   data + i * width,
                                   rows * width * sizeof *data,
                                   {RAW_INPUT}}};
            start(&callers[i]);
        }
        for (size_t i = 0; i < CALLERS; i++) {
            const Reply *reply = await(&callers[i]);
            const Request *request = &callers[i].request;
            for (size_t k = 0; k < request->size / sizeof *data; k++) data[i * width + k] *= -1;
            expect_binary(reply, request->bytes, request->size);
            client_close(&callers[i].client);
        }
        free(data);
    }
    expect_counts(6 * COUNT_OF(widths), COUNT_OF(widths));
}

#define RANGE(offset, size)                                                                        \
    "'parameters':{'shared_memory_region':'r','shared_memory_offset':" #offset                     \
    ",'shared_memory_byte_size':" #size "}"
#define SHARED(from, to, room)                                                                     \
    "{'inputs':[{'name':'x','datatype':'FP32','shape':[1,2]," RANGE(                               \
        from, 8) "}],"                                                                             \
                 "'outputs':[{'name':'y'," RANGE(to, room) "}]}"

TEST(members_may_use_shared_memory) {
    char key[64];
    snprintf(key, sizeof key, "/tensord-batching-%d", getpid());
    const int object = shm_open(key, O_CREAT | O_RDWR, 0600);
    float values[13] = {1, 2, 3, 4};
    assert_int_equal(write(object, values, sizeof values), sizeof values);
    expect("POST /v2/systemsharedmemory/region/r/register",
           format("{'key':'%s','byte_size':%zu}", key, sizeof values));
    shm_unlink(key);
    store(X, LAYER, WHEN_FULL(3));
    call_together(CALL(SHARED(0, 16, 12)), CALL(SHARED(8, 28, 12)),
                  CALL(SHARED(0, 40, 8), "400 shape_mismatch: shared_memory_byte_size"));
    assert_int_equal(pread(object, values, sizeof values, 0), sizeof values);
    assert_memory_equal(values, ((float[13]){1, 2, 3, 4, 1, 2, 3, 3, 4, 7}), sizeof values);
    close(object);
    expect("POST /v2/systemsharedmemory/unregister");
}

typedef struct {
    Caller caller;
    int number;
    int wrong;
} Worker;

enum { WORKERS = 48, ROUNDS = 40 };

// Some of its calls are bad, and some have too little time.
static void *work(void *context) {
    Worker *worker = context;
    for (int round = 0; round < ROUNDS; round++) {
        const int mark = worker->number * ROUNDS + round;
        const bool is_bad = mark % 23 == 0;
        const int timeout = mark % 7 == 0 ? 1 + mark % 900 : 0;
        const Reply *reply = client_send(
            &worker->caller.client,
            &(Request){INFER("net"),
                       format("{'inputs':{'ids':[%d],'mark':[[%d]]},'parameters':{'timeout':%d}}",
                              is_bad ? 3 : 2, mark, timeout)});
        const bool is_right =
            is_bad ? reply->status == 400
                   : strstr(reply->body.data, format("\"data\":[%d,%d]", mark, mark)) != NULL;
        worker->wrong += !is_right && !(timeout > 0 && reply->status == 408);
    }
    client_close(&worker->caller.client);
    return NULL;
}

TEST(many_clients_get_their_own_results_from_few_plans) {
    store(IDS "," DECLARE("mark", "FP32", "[-1,1]"), LOOK_UP "," BINARY("mul", "y", "mark", "z"),
          "'dynamic_batching':{'max_queue_delay_microseconds':500}");
    const double plans = metric("plans_made_total");
    Worker workers[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        workers[i] = (Worker){{.client.port = tensord.port}, i};
        assert_int_equal(pthread_create(&workers[i].caller.thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(workers[i].caller.thread, NULL);
        assert_int_equal(workers[i].wrong, 0);
    }
    // There are 11 sizes up to 48, and two threads may each plan one at once.
    assert_in_range(metric("plans_made_total") - plans, 2, 22);
}

TEST(it_outlasts_a_crash_and_a_restart) {
    const char *options = format("TENSORD_EPHEMERAL=0 --state-dir %s/state", scratch_folder);
    char kept[512];
    snprintf(kept, sizeof kept, "%s", options);
    api_start(kept);
    store(X, LAYER, WHEN_FULL(2));
    api_end(SIGKILL);
    for (int starts = 0; starts < 2; starts++) {
        api_start(kept);
        call_together(CALL("{'inputs':{'x':[[1,2]]}}", "{'outputs':[{'data':[1,2,3]}]}"),
                      CALL("{'inputs':{'x':[[3,4]]}}", "{'outputs':[{'data':[3,4,7]}]}"));
        expect_counts(2, 1);
    }
}

int main(void) {
#define shared(test) api_test_with(test, "--allow-shared-memory")
    const struct CMUnitTest tests[] = {
        shared(the_configuration_is_tritons),
        shared(what_cannot_be_batched_is_refused_by_its_step),
        shared(each_call_gets_its_own_rows),
        shared(metrics_count_batches_by_their_rows),
        shared(each_members_session_is_charged_for_its_rows),
        shared(only_calls_of_like_shapes_and_outputs_are_joined),
        shared(some_calls_run_alone),
        shared(a_lone_call_runs_after_the_delay),
        shared(bad_data_drops_one_member_and_the_rest_stay_batched),
        shared(a_member_that_times_out_is_cancelled_or_leaves_is_dropped_alone),
        shared(a_running_batch_outlasts_any_one_member),
        shared(a_fault_that_misleads_still_reaches_only_its_own_call),
        shared(rows_are_proved_apart_again_for_each_shape),
        shared(large_inputs_and_outputs),
        shared(members_may_use_shared_memory),
        shared(many_clients_get_their_own_results_from_few_plans),
        api_test_with(waiting_calls_count_against_the_queues_limit, "--max-queue 2"),
        api_test_alone(it_outlasts_a_crash_and_a_restart),
    };
    return run_api_tests(tests);
}
