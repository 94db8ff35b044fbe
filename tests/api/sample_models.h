// Small models, and the requests that their tests share.
#pragma once

#include "tests/api/api.h"
#include "tests/api/onnx_writer.h"
#include "tests/api/steps.h"

#define MODEL(name) "/v2/models/" name
#define PUBLISH(name) "POST " MODEL(name) "/versions"
#define UNLOAD(name) "POST /v2/repository/models/" name "/unload"
#define ONE_ROW "{'inputs':{'x':[[1,2]]}}"

// A step from x to y.
#define RUNS(parameters) OP_WITH("model", "'x':'x'", "'y':'y'", parameters)
#define CALLING(parameters) "{'inputs':{'x':[[1,2]]},'steps':[" RUNS(parameters) "]}"
#define DECLARED_X "'inputs':{'x':{'datatype':'FP32','shape':[-1,2]}}"
#define STORING(parameters) "{" DECLARED_X ",'steps':[" RUNS(parameters) "]}"
// The sum of y, minimized.
#define TRAINING(parameters)                                                                       \
    "{'inputs':{'x':[[1,2]]},'steps':[" RUNS(parameters) "," UNARY(                                \
        "sum", "y", "loss") "," MINIMIZE("loss") "]}"

// `target` is a name and perhaps more of the query, as in "m&keep=2".
static inline Request upload_of(const char *target, Text *file) {
    const size_t name = strcspn(target, "&");
    return (Request){format("PUT /v2/models/%.*s?format=onnx%s", (int)name, target, target + name),
                     .bytes = file->data, .size = file->size};
}

// Takes the file.
static inline void load_file(const char *target, Text file, const char *expected) {
    Request request = upload_of(target, &file);
    request.expected = expected;
    expect_reply(&request);
    text_free(&file);
}

// y = factor * x, with the weights w and b.
static inline Text scaling_file(float factor) {
    return linear_model_file((float[]){factor, 0, 0, factor}, (float[]){0, 0});
}

// The client of a session.
typedef struct {
    Client client;
    char header[96];
} Owner;

static inline void owner_send(Owner *owner, Request request) {
    request.headers[0] = owner->header;
    assert_int_equal(client_send(&owner->client, &request)->status, 200);
}

// Opens a session, and in it loads y = x as "m".
static inline void owner_open(Owner *owner) {
    *owner = (Owner){{.port = tensord.port}};
    snprintf(owner->header, sizeof owner->header, "Tensord-Session: %s",
             json_string_value(json_object_get(expect("POST /v2/sessions")->json, "id")));
    Text file = scaling_file(1);
    owner_send(owner, upload_of("m", &file));
    text_free(&file);
}

static inline void owner_end_session(const Owner *owner) {
    expect(format("DELETE /v2/sessions/%s", strchr(owner->header, ' ') + 1));
}

// y has one column, the sum of x's, and its only weight is v.
static inline Text summing_file(void) {
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, "batch,2");
    graph_initializer(&graph, "v", DATATYPE_FP32, "2,1", (float[]){1, 1});
    graph_node(&graph, "MatMul", "x,v", "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "batch,1");
    return model_file(&graph, 20);
}

static inline json_int_t used(void) {
    return number_from("GET /v2", "memory", "used");
}

static inline void set_factor(const char *model, int factor) {
    put_tensor(format("%s%%2Fw", model), format("[[%d,0],[0,%d]]", factor, factor));
}

// `path` follows /v2/models/.
static inline void expect_call(const char *path, int version, const char *y) {
    expect(format("POST /v2/models/%s/infer", path), ONE_ROW,
           format("{'model_version':'%d','outputs':[{'name':'y','data':%s}]}", version, y));
}

static inline void expect_versions(const char *model, const char *versions) {
    expect(format("GET /v2/models/%s", model), NULL, format("{'versions':%s}", versions));
}
