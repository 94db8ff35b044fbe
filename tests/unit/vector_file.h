// Reads the cases in tests/reference/vectors/, whose generator describes the format.
#pragma once

#include "kernels/op.h"
#include "tests/unit/expect.h"

enum { MAX_VECTORS = MAX_INPUTS + MAX_OUTPUTS };

typedef struct {
    const char *name;
    Datatype datatype; // DATATYPE_NONE: the float type under test
    Shape shape;
    Wanted *elements; // a NaN scale: the element is unspecified
} Vector;

typedef struct {
    size_t count;
    Vector at[MAX_VECTORS];
} Vectors;

typedef struct {
    const char *title;
    bool has_type[DATATYPE_END];
    bool tiles;
    size_t parameter_count;
    struct {
        const char *name;
        const char *value;
    } parameters[MAX_PARAMETERS];
    Vectors inputs;
    Vectors expected;
} VectorCase;

// The op's file, or NULL if it has none. The caller frees it.
char *read_vector_file(const char *op);
// Takes the next case off `text`, which it cuts into words. Returns false at the end.
bool next_vector_case(char **text, VectorCase *vector_case);
void free_vector_case(VectorCase *vector_case);

// NULL if there is none of that name.
const Vector *find_vector(const Vectors *vectors, const char *name);
