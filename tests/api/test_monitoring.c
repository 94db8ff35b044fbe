// Triton's statistics and model configuration, and Prometheus metrics.
#include "tests/api/api.h"

#define CALL "{'inputs':{'y_pred':[0],'y_true':[1]}}"

TEST(model_config) {
    expect("GET /v2/models/soft_exponential/config", NULL,
           "{'name':'soft_exponential','max_batch_size':0,'input':["
           "{'name':'x','data_type':'TYPE_FP32','dims':[-1]},{'name':'alpha','optional':true}],"
           "'output':[{'name':'y'}]}");
    expect("GET /v2/models/soft_exponential/versions/1/config");
    expect("GET /v2/models/absent/config", NULL, "404 not_found");
}

TEST(every_model_in_the_index_is_ready) {
    json_t *index = json_incref(expect("POST /v2/repository/index")->json);
    assert_true(json_array_size(index) >= 9);
    for (size_t i = 0; i < json_array_size(index); i++) {
        const json_t *model = json_array_get(index, i);
        assert_string_equal(json_string_value(json_object_get(model, "state")), "READY");
        expect(format("GET /v2/models/%s", escaped_name(model)));
        expect(format("GET /v2/models/%s/config", escaped_name(model)));
    }
    json_decref(index);
    expect("POST /v2/repository/index", "{'ready':true}");
}

TEST(statistics_count_calls_and_failures) {
    expect(INFER("hinge_loss"), CALL);
    expect(INFER("hinge_loss"), CALL);
    expect(INFER("hinge_loss"), "{'inputs':{'y_pred':[0]}}", "400");
    eventually("GET /v2/models/hinge_loss/stats", NULL,
               "{'model_stats':[{'name':'hinge_loss','version':'1','inference_count':2,"
               "'execution_count':2,'inference_stats':{'success':{'count':2},'fail':{'count':1},"
               "'queue':{'count':2},'compute_input':{'count':2},'compute_infer':{'count':2},"
               "'compute_output':{'count':2},'cache_hit':{'count':0,'ns':0},"
               "'cache_miss':{'count':0,'ns':0}}}]}");
    assert_non_null(strstr(expect("GET /v2/models/stats")->body.data, "\"hinge_loss\""));
    expect("GET /v2/models/absent/stats", NULL, "404 not_found");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(model_config),
        api_test(every_model_in_the_index_is_ready),
        api_test(statistics_count_calls_and_failures),
    };
    return run_api_tests(tests);
}
