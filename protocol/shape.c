#include "protocol/shape.h"

#include "protocol/number_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/types.h>

Status shape_append(Shape *shape, int64_t dimension) {
    if (shape->rank == MAX_RANK)
        return fail(STATUS_BAD_SHAPE, "a shape has at most %d dimensions", MAX_RANK);
    if (dimension < 0)
        return fail(STATUS_BAD_SHAPE, "dimension %d of the shape is negative (%" PRId64 ")",
                    shape->rank, dimension);
    // Zeros count as ones: kernels multiply any subset of the dimensions.
    size_t room = MAX_ELEMENTS;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] <= MAX_ELEMENTS) room /= max_size(shape->dims[i], 1);
    if ((size_t)dimension > room)
        return fail(STATUS_BAD_SHAPE, "the shape is too large: it describes over 2^46 elements");
    shape->dims[shape->rank++] = (size_t)dimension;
    return STATUS_OK;
}

Status pattern_append(Shape *pattern, int64_t dimension) {
    TRY(shape_append(pattern, dimension == -1 ? 1 : dimension));
    if (dimension == -1) pattern->dims[pattern->rank - 1] = FREE_DIMENSION;
    return STATUS_OK;
}

static Status parse(const char *text, Status (*append)(Shape *, int64_t), Shape *shape) {
    *shape = (Shape){0};
    if (*text == '\0') return STATUS_OK;
    for (const char *at = text;; at++) {
        at += strspn(at, " ");
        int64_t dimension = 0;
        at = number_parse_int64(at, at + strlen(at), &dimension);
        if (!at || (*at != ',' && *at != '\0'))
            return fail(STATUS_BAD_SHAPE, "the shape \"%.64s\" is not a list such as 2,3", text);
        TRY(append(shape, dimension));
        if (*at == '\0') return STATUS_OK;
    }
}

Status shape_parse(const char *text, Shape *shape) {
    return parse(text, shape_append, shape);
}

Status pattern_parse(const char *text, Shape *pattern) {
    return parse(text, pattern_append, pattern);
}

bool pattern_matches(const Shape *pattern, const Shape *shape) {
    bool matches = pattern->rank == shape->rank;
    for (int i = 0; matches && i < shape->rank; i++)
        matches = pattern->dims[i] == FREE_DIMENSION || pattern->dims[i] == shape->dims[i];
    return matches;
}

Status pattern_fit(const Shape *pattern, size_t count, Shape *shape) {
    *shape = *pattern;
    size_t *free_dimension = NULL;
    for (size_t *dim = shape->dims; dim < shape->dims + shape->rank; dim++) {
        if (*dim != FREE_DIMENSION) continue;
        if (free_dimension)
            return fail(STATUS_BAD_SHAPE, "the shape %s has more than one -1",
                        shape_text(pattern).text);
        free_dimension = dim;
        *dim = 1;
    }
    const size_t fixed = shape_count(shape);
    if (free_dimension && fixed > 0) *free_dimension = count / fixed;
    if (shape_count(shape) == count && (!free_dimension || fixed > 0)) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH, "%zu elements do not make the shape %s", count,
                shape_text(pattern).text);
}

Status shape_from_bytes(size_t bytes, Datatype datatype, Shape *shape) {
    *shape = (Shape){0};
    if (bytes % datatype_size(datatype) != 0)
        return fail(STATUS_SHAPE_MISMATCH, "%zu bytes are not a whole number of %s elements", bytes,
                    datatype_name(datatype));
    return shape_append(shape, (int64_t)min_size(bytes / datatype_size(datatype), INT64_MAX));
}

Status shape_check_bytes(const Shape *shape, Datatype datatype, size_t bytes) {
    if (bytes == shape_bytes(shape, datatype)) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH, "%s %s needs %zu bytes, and the data has %zu",
                datatype_name(datatype), shape_text(shape).text, shape_bytes(shape, datatype),
                bytes);
}

size_t shape_count(const Shape *shape) {
    size_t count = 1;
    for (int i = 0; i < shape->rank; i++) count *= shape->dims[i];
    return count;
}

size_t shape_bytes(const Shape *shape, Datatype datatype) {
    return shape_count(shape) * datatype_size(datatype);
}

bool shape_equal(const Shape *a, const Shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

ShapeText shape_dims_text(const Shape *shape) {
    ShapeText result = {{0}};
    char *at = result.text;
    for (int i = 0; i < shape->rank; i++) {
        if (i > 0) *at++ = ',';
        at += snprintf(at, 16, "%zd", shape->dims[i] > MAX_ELEMENTS ? -1 : (ssize_t)shape->dims[i]);
    }
    return result;
}

ShapeText shape_text(const Shape *shape) {
    ShapeText result;
    snprintf(result.text, sizeof result.text, "[%.*s]", (int)sizeof result.text - 3,
             shape_dims_text(shape).text);
    return result;
}
