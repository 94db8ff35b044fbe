// Plans are reused and replayed, follow whatever happens to the tensors that they read, and give
// way when memory is short.
#include "tests/api/api.h"
#include "tests/api/steps.h"
#include "tests/api/wire.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

// 2 * x * w + 1, with enough kernels to be recorded.
#define STEPS                                                                                      \
    "'steps':[" BINARY("mul", "x", "w", "a") "," BINARY("add", "a", "a", "b") "," OP(              \
        "add", "'a':'b','b':[1,1]", "'y':'y'") "]"
#define NET "/v2/models/net"

static double count_of(const char *name) {
    const double count = metric(name);
    assert_true(count >= 0);
    return count;
}

// Calls until a recording has answered, and then once more.
static void expect_replayed(const char *line, const char *body, const char *data) {
    const double before = count_of("plan_replays_total");
    for (int attempts = 0; count_of("plan_replays_total") < before + 2;) {
        expect(line, body, format("{'outputs':[{'data':%s}]}", data));
        assert_true(retry(&attempts));
    }
}

static void expect_run(const char *data) {
    expect_replayed(RUN, "{'inputs':{'x':[1,2]}," STEPS "}", data);
}

TEST(the_same_call_is_planned_once) {
    put_tensor("w", "[1,1]");
    expect("PUT " NET, "{'inputs':[{'name':'x','datatype':'FP32','shape':[-1]}]," STEPS "}");
    const double made = count_of("plans_made_total");
    for (int i = 0; i < 5; i++) {
        const char *inputs = format("'inputs':{'x':[%d,0]}", i);
        const char *reply = format("{'outputs':[{'data':[%d,1]}]}", 2 * i + 1);
        expect(RUN, format(i % 2 ? "{%s," STEPS "}" : "{" STEPS ",%s}", inputs), reply);
        expect(INFER("net"), format("{%s}", inputs), reply);
        expect(INFER("scale"), format("{%s,'parameters':{'factor':3}}", inputs),
               format("{'outputs':[{'data':[%d,0]}]}", 3 * i));
    }
    assert_true(count_of("plans_made_total") == made + 3);
    expect(INFER("scale"), "{'inputs':{'x':[1,0]},'parameters':{'factor':4}}",
           "{'outputs':[{'data':[4,0]}]}");
    expect(RUN, "{" STEPS "," STEPS "}", "400 bad_json");
    expect(RUN, "{" STEPS ",'inputs':{'X':[1,2]}}", "400 bad_program: no step reads input 'X'");
}

TEST(a_replay_follows_a_tensor_that_is_replaced_freed_or_moved) {
    put_tensor("w", "[1,1]");
    expect_run("[3,5]");
    put_tensor("w", "[2,3]");
    expect_run("[5,13]");
    expect("PATCH /v2/tensors/w?offset=4", BYTES(((float[]){0})));
    expect_run("[5,1]");
    expect("DELETE /v2/tensors/w");
    expect(RUN, "{'inputs':{'x':[1,2]}," STEPS "}", "400 bad_program: step 0 (mul): 'w'");
    // This may well get the memory that the tensor had.
    put_tensor("squatter", "[100,100]");
    put_tensor("v", "[-1,-2]");
    expect("POST /v2/tensors/v/move", "{'to':'w'}");
    expect_run("[-1,-7]");
    expect("PUT /v2/tensors/w?datatype=FP64", "[0.5,0.25]");
    expect_run("[2,2]");
    put_tensor("w", "[1,2,3]");
    expect(RUN, "{'inputs':{'x':[1,2]}," STEPS "}", "400 shape_mismatch: step 0 (mul)");
}

TEST(a_replay_follows_a_program_that_is_replaced) {
    put_tensor("w", "[1,1]");
    for (int factor = 1; factor < 4; factor++) {
        expect(
            "PUT " NET,
            format("{'inputs':[{'name':'x','datatype':'FP32','shape':[2]}],'steps':[" UNARY(
                       "relu", "x", "a") "," UNARY("relu", "a",
                                                   "b") "," OP_WITH("scale", "'x':'b'", "'y':'y'",
                                                                    "'factor':%d") "]}",
                   factor));
        expect_replayed(INFER("net"), "{'inputs':{'x':[1,-1]}}", format("[%d,0]", factor));
    }
    const double kept = count_of("plan_cache_bytes");
    expect("DELETE " NET);
    assert_true(count_of("plan_cache_bytes") < kept);
}

TEST(a_replay_follows_a_region_that_is_registered_again) {
    put_tensor("w", "[1,1]");
    const char *key = strdupa(format("/tensord-plans-%d", getpid()));
    for (int round = 1; round < 4; round++) {
        const int object = shm_open(key, O_RDWR | O_CREAT | O_EXCL, 0600);
        assert_int_equal(write(object, (float[]){(float)round, 0}, 8), 8);
        expect("POST /v2/systemsharedmemory/region/r/register",
               format("{'key':'%s','byte_size':8}", key));
        shm_unlink(key);
        expect_replayed(RUN,
                        "{" STEPS
                        ",'inputs':{'x':{'shape':[2],'parameters':{'shared_memory_region':'r',"
                        "'shared_memory_byte_size':8}}}}",
                        format("[%d,1]", 2 * round + 1));
        expect("POST /v2/systemsharedmemory/unregister");
        close(object);
    }
}

TEST(a_plan_follows_which_tensors_are_trained_and_which_are_one) {
    const char *train = "{'parameters':{'repeat':1,'input.b':'%s'},'steps':[" BINARY(
        "mul", "a", "b", "p") "," UNARY("mean", "p", "loss") "," MINIMIZE("loss") "]}";
    put_tensor("a", "[3]");
    put_tensor("c", "[5]");
    expect("PUT /v2/optimizers/opt", "{'params':['a'],'algorithm':'sgd','lr':1}");
    expect(RUN, format(train, "c"));
    expect_tensor("a", "[-2]");
    expect("PATCH /v2/optimizers/opt", "{'params':['a','c']}");
    expect(RUN, format(train, "c"));
    expect_tensor("a", "[-7]");
    expect_tensor("c", "[7]");
    expect(RUN, format(train, "a"));
    expect_tensor("a", "[7]");
}

TEST(a_replay_names_the_step_of_a_fault) {
    const char *look_up =
        "{'inputs':{'i':[%d]},'steps':[" OP("relu", "'x':[5,6]", "'y':'a'") "," UNARY(
            "relu", "a", "b") "," OP("gather", "'x':'b','index':'i'", "'y':'y'") "]}";
    expect_replayed(RUN, strdupa(format(look_up, 1)), "[6]");
    const double before = count_of("plan_replays_total");
    expect_answer(RUN, format(look_up, 2), "400 bad_data: step 2 (gather)");
    assert_true(count_of("plan_replays_total") == before + 1);
}

TEST(data_keeps_its_type_if_its_partner_changes_while_it_arrives) {
    Text json = {0};
    append_requoted(&json,
                    "{'inputs':{'a':{'shape':[2],'parameters':{'binary_data_size':8}},'b':'w'}}");
    put_tensor("w", "[1,1]");
    const double made = count_of("plans_made_total");
    const int socket = wire_start_upload(
        INFER("mul"), format("Inference-Header-Content-Length: %zu\r\n", json.size), json.size + 8);
    wire_send(socket, json.data, json.size);
    for (int attempts = 0; count_of("plans_made_total") == made;) assert_true(retry(&attempts));
    expect("PUT /v2/tensors/w?datatype=FP64", "[1,1]");
    wire_send(socket, (float[]){1, 2}, 8);
    assert_int_equal(wire_status(socket), 400);
    close(socket);
    text_free(&json);
}

static const char *chain(Text *text, size_t steps, const char *op, int salt) {
    text->size = 0;
    text_append_string(text, "{'steps':[");
    for (size_t i = 1; i < steps; i++) text_printf(text, UNARY("%s", "x", "x") ",", op);
    text_printf(text, UNARY("mean", "x", "y%d") "]}", salt);
    return text->data;
}

TEST(plans_give_way_to_each_other_and_to_requests) {
    Text text = {0};
    put_tensor("x", "[2]");
    for (int i = 0; i < 40; i++)
        expect(RUN, chain(&text, 1000, "relu", i), "{'outputs':[{'data':[2.0]}]}");
    assert_true(count_of("plan_cache_evictions_total") > 0);
    assert_in_range(count_of("plan_cache_bytes"), 2 << 20, 8 << 20);
    assert_true(count_of("host_memory_used_bytes") >= count_of("plan_cache_bytes"));
    text.size = 0;
    text_printf(&text, "[1,%*s1]", 7 << 20, "");
    expect("PUT /v2/tensors/padded", text.data);
    assert_in_range(count_of("plan_cache_bytes"), 0, 1 << 20);
    text_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(the_same_call_is_planned_once),
        api_test(a_replay_follows_a_tensor_that_is_replaced_freed_or_moved),
        api_test(a_replay_follows_a_program_that_is_replaced),
        api_test(a_plan_follows_which_tensors_are_trained_and_which_are_one),
        api_test(a_replay_names_the_step_of_a_fault),
        api_test(data_keeps_its_type_if_its_partner_changes_while_it_arrives),
        api_test_with(a_replay_follows_a_region_that_is_registered_again, "--allow-shared-memory"),
        api_test_with(plans_give_way_to_each_other_and_to_requests, "--host-memory-limit 8M"),
    };
    return run_api_tests(tests);
}
