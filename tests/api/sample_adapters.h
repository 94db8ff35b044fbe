// Adapters of scaling_file(), and the requests that their tests share.
#pragma once

#include "tests/api/sample_models.h"

#define OF_M(more) "{'base':'m','rank':1" more "}"
#define TRAINING_A "{'params':['a/w/A','a/w/B'],'algorithm':'sgd','lr':1}"

// With ONE_ROW, its working weights then add alpha times [3, 6] times the factor.
static inline void set_gain(const char *adapter, int factor) {
    put_tensor(format("%s%%2Fw%%2FA", adapter), "[[1,1]]");
    put_tensor(format("%s%%2Fw%%2FB", adapter), format("[[%d],[%d]]", factor, 2 * factor));
}

enum { WIDTH = 128, MATRIX_BYTES = WIDTH * WIDTH * 4 };

// Three layers of x with a bias, each cut into heads as attention's are. y is their sum.
static inline Text heads_file(void) {
    float *ones = malloc(MATRIX_BYTES);
    for (int i = 0; i < WIDTH * WIDTH; i++) ones[i] = 1;
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, "batch,128");
    graph_initializer(&graph, "heads", DATATYPE_INT64, "3", (int64_t[]){-1, 2, WIDTH / 2});
    for (const char *name = "qkv"; *name; name++) {
        graph_initializer(&graph, format("w%c", *name), DATATYPE_FP32, "128,128", ones);
        graph_initializer(&graph, format("b%c", *name), DATATYPE_FP32, "128", ones);
        graph_node(&graph, "MatMul", format("x,w%c", *name), format("product_%c", *name), "");
        graph_node(&graph, "Add", format("b%c,product_%c", *name, *name), format("sum_%c", *name),
                   "");
        graph_node(&graph, "Reshape", format("sum_%c,heads", *name), format("%c", *name), "");
    }
    graph_node(&graph, "Sum", "q,k,v", "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "batch,2,64");
    free(ones);
    return model_file(&graph, 20);
}

// For heads_file(), on a row of ones.
static inline void expect_heads(const char *model) {
    expect("PUT /v2/tensors/ones?datatype=FP32&shape=1,128&fill=1");
    const Reply *reply =
        expect(format("POST /v2/models/%s/infer", model), "{'inputs':{'x':'ones'}}");
    const json_t *y =
        json_object_get(json_array_get(json_object_get(reply->json, "outputs"), 0), "data");
    assert_int_equal(json_number_value(json_array_get(y, WIDTH - 1)), 3 * (WIDTH + 1));
}
