#include "tests/api/api.h"

#define HINGE "/v2/models/squared_hinge_loss"

TEST(health_and_server_metadata) {
    expect("GET /v2/health/live", NULL, "{'live':true}");
    expect("GET /v2/health/ready", NULL, "{'ready':true}");
    const char *device = strcmp(test_device(), "cpu") == 0 ? "cpu" : "cuda:0";
    expect("GET /v2", NULL,
           format("{'name':'tensord','version':'" TENSORD_VERSION "','device':'%s'}", device));
    assert_non_null(strstr(client.reply.body.data, "\"binary_tensor_data\""));
}

TEST(model_metadata) {
    const char *metadata = "{'name':'squared_hinge_loss','versions':['1'],'inputs':["
                           "{'name':'y_pred','datatype':'FP32','shape':[-1]},{'name':'y_true'}],"
                           "'outputs':[{'name':'loss','datatype':'FP32'}]}";
    expect("GET " HINGE, NULL, metadata);
    expect("GET " HINGE "/versions/1", NULL, metadata);
    expect("GET " HINGE "/ready", NULL, "{'ready':true}");
    expect("GET " HINGE "/versions/1/ready");
    expect("GET /v2/models/digitize", NULL, "{'outputs':[{'name':'y','datatype':'INT64'}]}");
    expect("GET /v2/models/absent", NULL, "404 not_found: absent");
    expect("GET /v2/models/absent/ready", NULL, "404 not_found: absent");
    expect("GET /v2/models/digitize_grad", NULL, "404 not_found");
}

TEST(unknown_routes_and_methods) {
    expect("GET /v1/models", NULL, "404 not_found");
    expect("POST /v2/nothing", "{'a':1}", "404 not_found");
    expect("GET /v2/tensors/a/b/c/d/e/f/g/h/i/j", NULL, "404 not_found");
    expect("GET " HINGE "/infer", NULL, "405 method_not_allowed");
    expect("DELETE /v2/health/live", NULL, "405 method_not_allowed");
    const Reply *reply = client_send(&client, &(Request){"GET " HINGE "/infer"});
    expect_header(reply, "Allow", "POST");
}

TEST(a_refused_large_body_still_gets_its_reply) {
    static const char body[2 << 20];
    expect(INFER("absent"), NULL, "404 not_found", BYTES(body), {RAW_INPUT});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(health_and_server_metadata),
        api_test(model_metadata),
        api_test(unknown_routes_and_methods),
        api_test(a_refused_large_body_still_gets_its_reply),
    };
    return run_api_tests(tests);
}
