// A fusion: elementwise work, with the broadcasts and reductions around it, that one kernel does.
//
// It walks `count` elements as rows of `columns`, and computes in one precision, in which a BOOL is
// 0 or 1. A fusion that *holds rows* has each whole row at hand, so later instructions can use a
// reduction of it. Any other sum is an output, and is complete only after the kernel.
#pragma once

#include "kernels/backend.h"

// With these, a GPU kernel's arguments fit in 4 KiB.
enum {
    MAX_INSTRUCTIONS = 160,
    MAX_FUSION_INPUTS = 24,
    MAX_FUSION_OUTPUTS = 200,
    MAX_FUSION_NUMBERS = 192,
    MAX_FUSION_SUMS = 8,
    LONGEST_HELD_ROW = 8192,
};

// A tensor whose element (i / inner) % length goes with element i of a walk.
typedef struct {
    size_t inner;
    size_t length;
} AccessPattern;

// What a result varies with.
typedef enum { EXTENT_SCALAR, EXTENT_ROW, EXTENT_ELEMENT } Extent;

typedef enum {
    OPERATION_LOAD,     // input `variant`
    OPERATION_CONSTANT, // `number`
    OPERATION_COPY,     // in a fusion, it spreads each row's value over the row's elements
    OPERATION_ROUND,    // to the half type `variant`
    OPERATION_FORMULA,  // its output `variant`
    // As in elementwise.h, with `variant` for what is accepted.
    OPERATION_COMPARE,
    OPERATION_LOGIC,
    OPERATION_SELECT,
    // These reduce each row.
    OPERATION_SUM, // over `number`
    OPERATION_MAXIMUM,
    OPERATION_MINIMUM,
} OperationKind;

typedef struct {
    OperationKind kind;
    unsigned variant;
    double number;
    const Formula *formula;
    const double *parameters; // MAX_MAP_PARAMETERS of them
    unsigned given;           // a bit for each that is neither its op's default nor an unused 0
    bool is_implied;          // by a gradient or a composite, whose last place nobody relies on
} Operation;

// Its arguments are earlier instructions, each a scalar or of its own extent. But a copy takes a
// row's value, and a reduction takes elements or a scalar.
typedef struct {
    Operation operation;
    Extent extent;
    int argument_count;
    uint8_t arguments[MAX_MAP_INPUTS];
} Instruction;

// Its `inner` is 1 or whole rows, and so is its `inner * length`.
typedef struct {
    Datatype datatype; // a float type, or BOOL
    AccessPattern access;
} FusionInput;

// An instruction's values for each element or each row: stored, or else added up.
typedef struct {
    Datatype datatype;
    uint8_t source; // of that extent, or a narrower one
    Extent extent;
    bool is_sum;
    AccessPattern
        access; // of a sum: there is one in all, one for each column, or one for some rows
    double divisor;
} FusionOutput;

struct Fusion {
    size_t count;
    size_t columns;
    Datatype precision; // FP32 or FP64
    bool holds_rows;
    bool is_coarse; // its data is of half types, so the last place of an FP32 does not count
    const Instruction *instructions;
    size_t instruction_count;
    const FusionInput *inputs;
    size_t input_count;
    const FusionOutput *outputs;
    size_t output_count;
    struct Kernel *kernel; // on a device that has a compiler
};

struct FusionCall {
    const Fusion *fusion;
    void *scratch;
    const void *inputs[MAX_FUSION_INPUTS];
    void *outputs[MAX_FUSION_OUTPUTS];
};

static inline size_t fusion_rows(const Fusion *fusion) {
    return fusion->count / fusion->columns;
}

static inline bool operation_reduces(OperationKind kind) {
    return kind >= OPERATION_SUM;
}

// How many of a GPU kernel's arguments it takes.
static inline size_t operation_number_count(const Operation *operation) {
    return (size_t)__builtin_popcount(operation->given) +
           (operation->kind == OPERATION_CONSTANT || operation->kind == OPERATION_SUM);
}

static inline Extent access_extent(AccessPattern access) {
    if (access.length == 1) return EXTENT_SCALAR;
    return access.inner == 1 ? EXTENT_ELEMENT : EXTENT_ROW;
}

// A kernel leaves the parts of each sum in the scratch, as doubles, and these add them up.
typedef struct {
    size_t of_total;
    size_t of_column;
    size_t of_row;
} SumParts;

// The parts of an output, as [outer, length, inner], to be added along `length`. Row r of those
// that go to n sums has its parts at (r % n * (rows / n) + r / n) * of_row.
Axis fusion_parts_axis(const Fusion *fusion, size_t output, SumParts parts);
// Where they begin. For the number of outputs, it is the room that all of them take.
size_t fusion_parts_offset(const Fusion *fusion, size_t output, SumParts parts);
