// Small ONNX files, for tests.
//
//     Text graph = {0};
//     graph_input(&graph, "x", DATATYPE_FP32, "batch,2");
//     graph_initializer(&graph, "w", DATATYPE_FP32, "2,1", (float[]){1, 2});
//     graph_node(&graph, "MatMul", "x,w", "y", "");
//     graph_output(&graph, "y", DATATYPE_FP32, "batch,1");
//     Text file = model_file(&graph, 20);
#pragma once

#include "protocol/datatype.h"
#include "protocol/text.h"

#include <stdint.h>

// A dimension is a number, a name, or "?" for neither. With NULL there is no shape.
void graph_input(Text *graph, const char *name, Datatype datatype, const char *dims);
void graph_output(Text *graph, const char *name, Datatype datatype, const char *dims);

void graph_initializer(Text *graph, const char *name, Datatype datatype, const char *dims,
                       const void *data);
void graph_external(Text *graph, const char *name, Datatype datatype, const char *dims,
                    const char *location, size_t offset);

// `op` may have a domain, as in "com.microsoft.Gelu". Names have commas between them, and
// attributes spaces: "axis=1 alpha=0.5 perm=[0,2,1] scales=[1.0,2.0] mode=linear".
void graph_node(Text *graph, const char *op, const char *inputs, const char *outputs,
                const char *attributes);
void graph_constant(Text *graph, const char *output, Datatype datatype, const char *dims,
                    const void *data);

// Takes the graph over. Free the result.
Text model_file(Text *graph, int64_t opset);

// y = x·w + b, for FP32 x [batch,2], w [2,2] and b [2].
Text linear_model_file(const float w[4], const float b[2]);
