// System shared memory, and the refusals of CUDA's. What needs a second process with a GPU is in
// tests/interop.
#include "tests/api/api.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALLOWED "--allow-shared-memory"
#define REGION "/v2/systemsharedmemory/region/r"
#define RANGE(offset, size)                                                                        \
    "'parameters':{'shared_memory_region':'r','shared_memory_offset':" #offset                     \
    ",'shared_memory_byte_size':" #size "}"
#define X(count, offset, size)                                                                     \
    "'inputs':[{'name':'x','datatype':'FP32','shape':[" #count "]," RANGE(offset, size) "}]"
#define Y(offset, size) "'outputs':[{'name':'y'," RANGE(offset, size) "}]"

enum { OBJECT_SIZE = 4 << 20, REGION_OFFSET = 100 };

static char key[64];
static int object;

static const char *registration(long offset, long size) {
    return format("{'key':'%s','offset':%ld,'byte_size':%ld}", key, offset, size);
}

// The region starts at no page boundary, and with -1, 2.
static void register_region(void) {
    assert_int_equal(ftruncate(object, OBJECT_SIZE), 0);
    assert_int_equal(pwrite(object, (float[]){-1, 2, 7, 7}, 16, REGION_OFFSET), 16);
    expect("POST /v2/systemsharedmemory/unregister");
    expect("POST " REGION "/register", registration(REGION_OFFSET, OBJECT_SIZE - REGION_OFFSET));
}

static void expect_region(const float expected[static 4]) {
    float values[4];
    assert_int_equal(pread(object, values, sizeof values, REGION_OFFSET), sizeof values);
    assert_memory_equal(values, expected, sizeof values);
}

TEST(register_list_unregister) {
    register_region();
    const char *status = format("[{'name':'r','key':'%s','offset':100,'byte_size':4194204}]", key);
    expect("GET /v2/systemsharedmemory/status", NULL, status);
    expect("GET " REGION "/status", NULL, status);
    expect("GET /v2/cudasharedmemory/status", NULL, "[]");
    expect("POST " REGION "/register", registration(0, 4), "409 conflict: 'r'");
    expect("POST " REGION "/unregister");
    expect("POST " REGION "/unregister");
    expect("GET /v2/systemsharedmemory/status", NULL, "[]");
    expect(INFER("relu"), "{" X(2, 0, 8) "}", "404 not_found: 'r'");
}

TEST(inputs_and_outputs_in_a_region) {
    register_region();
    expect(INFER("relu"), "{" X(2, 0, 8) "}", "{'outputs':[{'data':[0,2]}]}");
    expect(INFER("relu"), "{" X(2, 0, 8) "," Y(8, 8) "}", "{'outputs':[{'name':'y','shape':[2]}]}");
    expect_region((float[]){-1, 2, 0, 2});
    expect(INFER("relu"), "{" X(2, 0, 8) "," Y(0, 64) "}");
    expect_region((float[]){0, 2, 0, 2});
    expect(INFER("relu"), "{'inputs':{'x':[5]}," Y(33, 4) "}");
    expect(INFER("relu"), "{" X(1, 33, 4) "}", "{'outputs':[{'data':[5]}]}");
}

TEST(a_step_takes_gradients_from_a_region_and_returns_parameters_to_it) {
    register_region();
    put_tensor("w", "[0,0]");
    expect("PUT /v2/optimizers/opt", "{'params':['w'],'algorithm':'sgd','lr':1}");
    const char *step = "{'inputs':{'w':{'shape':[2]," RANGE(0, 8) "}},'outputs':[{'name':'w',%s}]}";
    expect("POST /v2/optimizers/opt/step", format(step, RANGE(8, 4)), "400: 'w'");
    expect("POST /v2/optimizers/opt/step", format(step, RANGE(8, 8)));
    expect_region((float[]){-1, 2, 1, -2});
}

static void step_by_table(const char *table, const char *expected) {
    expect("POST /v2/optimizers/opt/step", format("{'parameters':{'gradients':%s}}", table),
           expected);
}

TEST(a_table_places_gradients_without_naming_them) {
    register_region();
    put_tensor("w", "[0,0]");
    put_tensor("idle", "[5]");
    put_tensor("b", "[0]");
    expect("PUT /v2/optimizers/opt", "{'params':['w','idle','b'],'algorithm':'sgd','lr':1}");
    step_by_table("{'regions':['unused','r'],'indices':[1,-1,1],'offsets':[0,0,8]}", NULL);
    expect_tensor("w", "[1,-2]");
    expect_tensor("idle", "[5]");
    expect_tensor("b", "[-7]");
    const char *mixed = "{'inputs':{'%s':[1]},'parameters':{'lr':2,"
                        "'gradients':{'regions':['r'],'indices':[-1,-1,0],'offsets':[0,0,0]}}}";
    expect("POST /v2/optimizers/opt/step", format(mixed, "b"), "400: twice");
    expect("POST /v2/optimizers/opt/step", format(mixed, "idle"));
    expect_tensor("idle", "[3]");
    expect_tensor("b", "[-5]");

    step_by_table("[1]", "400 bad_parameter: an object");
    step_by_table("{'indices':[0,0,0],'offsets':[0,0,0]}", "400: 'regions'");
    step_by_table("{'regions':[1],'indices':[0,0,0],'offsets':[0,0,0]}", "400: 'regions'");
    step_by_table("{'regions':['r'],'offsets':[0,0,0]}", "400: 'indices'");
    step_by_table("{'regions':['r'],'indices':[0,0],'offsets':[0,0]}", "400: has 3 parameters");
    step_by_table("{'regions':['r'],'indices':[0,0,0],'offsets':[0,0]}", "400: 2 'offsets'");
    step_by_table("{'regions':['r'],'indices':[0,1,0],'offsets':[0,0,0]}", "400: index 1");
    step_by_table("{'regions':['r'],'indices':[0,0,-2],'offsets':[0,0,0]}", "400: index 2");
    step_by_table("{'regions':['r'],'indices':[0,0,0],'offsets':[0,0,-4]}", "400: 'offsets'");
    step_by_table("{'regions':['r'],'indices':[0,0,0],'offsets':[4194200,0,0]}", "400: not fit");
    step_by_table("{'regions':['gone'],'indices':[0,0,0],'offsets':[0,0,0]}", "404: 'gone'");
}

TEST(a_range_must_fit_its_tensor_and_its_region) {
    register_region();
    expect(INFER("relu"), "{" X(2, 0, 4) "}", "400: 'x'");
    expect(INFER("relu"), "{" X(2, 4194200, 8) "}", "400: 'x'");
    expect(INFER("relu"), "{" X(2, 18446744073709551612, 8) "}", "400: 'x'");
    expect(INFER("relu"), "{" X(2, 0, 8) "," Y(8, 4) ",'parameters':{'store.y':'y'}}", "400: 'y'");
    expect(INFER("relu"), "{" X(2, 0, 8) "," Y(4194200, 8) "}", "400: 'y'");
    expect_region((float[]){-1, 2, 7, 7});
}

TEST(bad_registrations_are_refused) {
    const char *other = "POST /v2/systemsharedmemory/region/other/register";
    register_region();
    expect(other, registration(1, OBJECT_SIZE), "400");
    expect(other, registration(-1, 4), "400: offset");
    expect(other, "{'byte_size':4}", "400: key");
    expect(other, format("{'key':'%s-absent','byte_size':4}", key), "400: absent");
    expect(other, format("{'key':'/../shm%s','byte_size':4}", key), "400");
    expect("GET /v2/systemsharedmemory/status", NULL, "[{'name':'r'}]");
}

TEST(a_truncated_region_costs_one_request) {
    register_region();
    assert_int_equal(ftruncate(object, 0), 0);
    expect(INFER("relu"), "{" X(2, 0, 8) "}", "400: 'x'");
    expect(INFER("relu"), "{'inputs':{'x':[1]}," Y(0, 4) "}", "400: 'y'");
    assert_int_equal(ftruncate(object, OBJECT_SIZE), 0);
    expect(INFER("relu"), "{" X(2, 0, 8) "}", "{'outputs':[{'data':[0,0]}]}");
}

static void *disturb_region(void *stop) {
    Client owner = {.port = tensord.port};
    while (!atomic_load((atomic_bool *)stop) && ftruncate(object, 0) == 0 &&
           ftruncate(object, OBJECT_SIZE) == 0) {
        client_send(&owner, &(Request){"POST " REGION "/unregister"});
        client_send(&owner, &(Request){"POST " REGION "/register", registration(0, OBJECT_SIZE)});
        usleep(2000);
    }
    client_close(&owner);
    return NULL;
}

TEST(a_region_may_be_truncated_and_unregistered_in_use) {
    register_region();
    atomic_bool stop = false;
    pthread_t owner;
    assert_int_equal(pthread_create(&owner, NULL, disturb_region, &stop), 0);
    for (int i = 0; i < 300; i++) {
        const Reply *reply =
            client_send(&client, &(Request){INFER("relu"),
                                            "{" X(500000, 0, 2000000) "," Y(2000000, 2000000) "}"});
        if (reply->status != 200 && reply->status != 400 && reply->status != 404)
            report_unmet("%ld %s", reply->status, reply->body.data);
    }
    atomic_store(&stop, true);
    pthread_join(owner, NULL);
    register_region();
    expect(INFER("relu"), "{" X(2, 0, 8) "}", "{'outputs':[{'data':[0,2]}]}");
}

TEST(a_made_up_cuda_handle_is_refused) {
    const char *line = "POST /v2/cudasharedmemory/region/c/register";
    const char *pattern = "{'raw_handle':{'b64':'%s'},'device_id':0,'byte_size':4}";
    const bool on_cpu = strcmp(test_device(), "cpu") == 0;
    expect(line, format(pattern, "AAAA"), on_cpu ? "409 conflict" : "400: raw_handle");
    expect(line, format(pattern, format("%085dA==", 0)), on_cpu ? "409 conflict" : "400");
    expect(INFER("relu"), "{'inputs':{'x':1}}");
}

TEST(only_a_gpu_exports) {
    put_tensor("w", "[1]");
    expect("PUT /v2/optimizers/opt", "{'params':['w']}");
    expect("POST /v2/tensors/w/export", NULL, "409 conflict");
    expect("POST /v2/optimizers/opt/export", NULL, "409 conflict");
}

TEST(sharing_is_off_by_default) {
    const char *refusal = "403 forbidden: " ALLOWED;
    put_tensor("w", "[1]");
    expect("POST " REGION "/register", registration(0, 4), refusal);
    expect("POST /v2/cudasharedmemory/region/r/register", "{}", refusal);
    expect("POST /v2/tensors/w/export", NULL, refusal);
    expect(INFER("relu"), "{" X(2, 0, 8) "}", refusal);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test_with(register_list_unregister, ALLOWED),
        api_test_with(inputs_and_outputs_in_a_region, ALLOWED),
        api_test_with(a_step_takes_gradients_from_a_region_and_returns_parameters_to_it, ALLOWED),
        api_test_with(a_table_places_gradients_without_naming_them, ALLOWED),
        api_test_with(a_range_must_fit_its_tensor_and_its_region, ALLOWED),
        api_test_with(bad_registrations_are_refused, ALLOWED),
        api_test_with(a_truncated_region_costs_one_request, ALLOWED),
        api_test_with(a_region_may_be_truncated_and_unregistered_in_use, ALLOWED),
        api_test_with(a_made_up_cuda_handle_is_refused, ALLOWED),
        api_test_with(only_a_gpu_exports, ALLOWED " --device cpu"),
        api_test(sharing_is_off_by_default),
    };
    snprintf(key, sizeof key, "/tensord-test-%d", getpid());
    object = shm_open(key, O_RDWR | O_CREAT | O_EXCL, 0600);
    const int failed = run_api_tests(tests);
    shm_unlink(key);
    return failed;
}
