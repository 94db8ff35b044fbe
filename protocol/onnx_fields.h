// The numbers of ONNX's fields that are walked or written. onnx_schema.proto has those that are
// decoded.
#pragma once

enum { MODEL_IR_VERSION = 1, MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_FUNCTION = 25 };
enum { FUNCTION_NAME = 1, FUNCTION_DOMAIN = 10 };
enum {
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    GRAPH_VALUE_INFO = 13,
    GRAPH_SPARSE_INITIALIZER = 15,
    GRAPH_METADATA = 16
};
enum { VALUE_NAME = 1, VALUE_METADATA = 4 };
enum { NODE_ATTRIBUTE = 5 };
enum { ATTRIBUTE_TENSOR = 5 };
enum { SPARSE_VALUES = 1 };
enum {
    TENSOR_DIMS = 1,
    TENSOR_DATA_TYPE = 2,
    TENSOR_FLOAT_DATA = 4,
    TENSOR_INT32_DATA = 5,
    TENSOR_INT64_DATA = 7,
    TENSOR_NAME = 8,
    TENSOR_RAW_DATA = 9,
    TENSOR_DOUBLE_DATA = 10,
    TENSOR_UINT64_DATA = 11,
    TENSOR_EXTERNAL_DATA = 13,
    TENSOR_DATA_LOCATION = 14
};
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };

// Values, of a tensor's `data_location` and an attribute's `type`.
enum { LOCATION_EXTERNAL = 1 };
enum {
    HOLDS_FLOAT = 1,
    HOLDS_INT = 2,
    HOLDS_STRING = 3,
    HOLDS_TENSOR = 4,
    HOLDS_FLOATS = 6,
    HOLDS_INTS = 7
};
