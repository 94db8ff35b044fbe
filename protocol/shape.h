#pragma once

#include "protocol/datatype.h"

#include <stdint.h>

enum { MAX_RANK = 8 };

// Far above any memory, and low enough that sums and small multiples of sizes cannot overflow.
#define MAX_ELEMENTS ((size_t)1 << 46)

// Every Shape from outside is built by shape_append(), so its element count cannot overflow.
typedef struct {
    int rank;
    size_t dims[MAX_RANK];
} Shape;

typedef struct {
    char text[MAX_RANK * 17 + 3];
} ShapeText;

Status shape_append(Shape *shape, int64_t dimension);

// Reads "2,3". The empty string is a scalar.
Status shape_parse(const char *text, Shape *shape);

// A pattern is a shape that may have free dimensions, written -1.
#define FREE_DIMENSION SIZE_MAX

Status pattern_append(Shape *pattern, int64_t dimension);
Status pattern_parse(const char *text, Shape *pattern);
bool pattern_matches(const Shape *pattern, const Shape *shape);
// The shape with `count` elements, for a pattern with one free dimension at most.
Status pattern_fit(const Shape *pattern, size_t count, Shape *shape);

// The vector that `bytes` hold, and whether they are what a shape needs.
Status shape_from_bytes(size_t bytes, Datatype datatype, Shape *shape);
Status shape_check_bytes(const Shape *shape, Datatype datatype, size_t bytes);

size_t shape_count(const Shape *shape);
size_t shape_bytes(const Shape *shape, Datatype datatype);
bool shape_equal(const Shape *a, const Shape *b);

// "2,3" and "[2,3]", with −1 for a dimension that is no length. Use `.text` within the calling
// expression.
ShapeText shape_dims_text(const Shape *shape);
ShapeText shape_text(const Shape *shape);

static inline Shape shape_vector(size_t length) {
    const Shape shape = {1, {length}};
    return shape;
}
