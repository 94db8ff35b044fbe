// libtensord sends and reads all that the daemon's limits allow.
#include "clients/c/tensord.h"
#include "tests/api/api.h"
#include "tests/api/bulk.h"

#include <stdio.h>

enum { MOST = 65536 };

static Tensord *open_client(void) {
    Tensord *opened = NULL;
    const TensordOptions options = {.url = format("http://127.0.0.1:%d", tensord.port)};
    assert_int_equal(tensord_open(&opened, &options), TENSORD_OK);
    return opened;
}

static void expect_success(const Tensord *library, TensordStatus status) {
    if (status != TENSORD_OK) fail_test("%s", tensord_error(library)->message);
}

// The caller frees it. `before` ends in a list of all the parameters' names.
static Text with_names(const char *before) {
    Text json = {0};
    text_append_string(&json, before);
    append_numbered(&json, "\"w#\"", MOST);
    text_append_string(&json, "]}");
    return json;
}

TEST(a_step_takes_and_returns_the_most_tensors) {
    static TensordTensor gradients[MOST + 1];
    static char names[MOST + 1][16];
    static float values[MOST + 1];
    api_start("");
    put_zeros("w", MOST, 1);
    Text json = with_names("{'algorithm':'sgd','lr':1,'params':[");
    expect("PUT /v2/optimizers/o", json.data);
    text_free(&json);
    for (int i = 0; i <= MOST; i++) {
        snprintf(names[i], sizeof names[i], "w%d", i);
        values[i] = (float)i;
        gradients[i] = (TensordTensor){names[i], TENSORD_FP32, 1, {1}, &values[i]};
    }

    Tensord *library = open_client();
    assert_int_equal(tensord_step(library, "o", gradients, MOST + 1, NULL, NULL), TENSORD_REFUSED);
    assert_non_null(strstr(tensord_error(library)->message, "65537 inputs"));
    TensordReply *reply = NULL;
    json = with_names("{\"outputs\":[");
    expect_success(library, tensord_step(library, "o", gradients, MOST, json.data, &reply));
    assert_int_equal(reply->count, MOST);
    for (int i = 0; i < MOST; i++) {
        assert_ptr_equal(tensord_find(reply, names[i]), &reply->tensors[i]);
        assert_true(*(const float *)reply->tensors[i].data == -values[i]);
    }
    assert_null(tensord_find(reply, names[MOST]));
    tensord_free(reply);
    tensord_close(library);
    text_free(&json);
}

TEST(a_reply_may_have_more_json_than_a_request) {
    enum { JSON_LIMIT = 16 << 20 };
    api_start("");
    put_tensor("t", "[-1,2]");
    Text json = {0};
    text_append_string(&json, "{\"inputs\":{\"x\":\"t\"},\"id\":\"");
    pad(&json, 'a', JSON_LIMIT - strlen("\",\"parameters\":{\"binary_data_output\":true}}"));
    text_append_string(&json, "\"}");
    Tensord *library = open_client();
    TensordReply *reply = NULL;
    expect_success(library, tensord_call(library, "relu", NULL, 0, json.data, &reply));
    assert_true(reply->size > JSON_LIMIT);
    assert_memory_equal(tensord_find(reply, "y")->data, ((float[]){0, 2}), 2 * sizeof(float));
    tensord_free(reply);
    tensord_close(library);
    text_free(&json);
}

TEST(the_highest_rank_and_the_longest_name_come_back) {
    char name[257] = {0};
    memset(name, '%', 255);
    const float values[] = {1, 2};
    TensordTensor tensor = {name, TENSORD_FP32, 8, {1, 1, 1, 1, 1, 1, 1, 2}, values};
    api_start("");
    Tensord *library = open_client();
    TensordReply *reply = NULL;
    expect_success(library, tensord_put(library, &tensor, NULL));
    expect_success(library, tensord_get(library, name, &reply));
    assert_int_equal(reply->tensors->rank, 8);
    assert_memory_equal(reply->tensors->shape, tensor.shape, sizeof tensor.shape);
    assert_memory_equal(reply->tensors->data, values, sizeof values);
    tensord_free(reply);
    name[255] = '%';
    assert_int_equal(tensord_put(library, &tensor, NULL), TENSORD_INVALID);
    tensor = (TensordTensor){"t", TENSORD_FP32, 9, .data = values};
    assert_int_equal(tensord_put(library, &tensor, NULL), TENSORD_INVALID);
    tensord_close(library);
}

// A large upload is staged elsewhere, which must not need room that one request would not.
TEST(a_large_tensor_takes_the_last_name_and_the_last_byte) {
    enum { BYTES = 96 << 20 };
    char *bytes = patterned_bytes(BYTES);
    const TensordTensor tensor = {"t", TENSORD_UINT8, 1, {BYTES}, bytes};
    const char *const limits[] = {"--memory-limit 96M", "--max-tensors 1"};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        api_start(limits[i]);
        Tensord *library = open_client();
        // Only the count leaves room to replace it.
        for (size_t puts = 0; puts <= i; puts++)
            expect_success(library, tensord_put(library, &tensor, NULL));
        TensordReply *reply = NULL;
        expect_success(library, tensord_get(library, "t", &reply));
        assert_true(memcmp(reply->tensors->data, bytes, BYTES) == 0);
        tensord_free(reply);
        tensord_close(library);
    }
    free(bytes);
}

int main(void) {
    allow_many_locks();
    const struct CMUnitTest tests[] = {
        api_test_alone(a_step_takes_and_returns_the_most_tensors),
        api_test_alone(a_reply_may_have_more_json_than_a_request),
        api_test_alone(the_highest_rank_and_the_longest_name_come_back),
        api_test_alone(a_large_tensor_takes_the_last_name_and_the_last_byte),
    };
    return run_api_tests(tests);
}
