#pragma once

#include "protocol/shape.h"

// A view of contiguous, row-major device memory, aligned to its element.
typedef struct {
    void *data;
    Datatype datatype; // DATATYPE_NONE: an optional tensor that is absent
    Shape shape;
} Tensor;

// A tensor seen as [outer, length, inner] around one of its dimensions.
typedef struct {
    size_t outer;
    size_t length;
    size_t inner;
} Axis;

static inline bool tensor_is_present(const Tensor *tensor) {
    return tensor->datatype != DATATYPE_NONE;
}

static inline size_t tensor_count(const Tensor *tensor) {
    return shape_count(&tensor->shape);
}

static inline size_t tensor_bytes(const Tensor *tensor) {
    return shape_bytes(&tensor->shape, tensor->datatype);
}

// A scalar counts as a vector of one.
static inline Axis axis_of(const Shape *shape, int dimension) {
    Axis axis = {1, shape->rank > 0 ? shape->dims[dimension] : 1, 1};
    for (int i = 0; i < dimension; i++) axis.outer *= shape->dims[i];
    for (int i = dimension + 1; i < shape->rank; i++) axis.inner *= shape->dims[i];
    return axis;
}
