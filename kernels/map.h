// The elementwise loop: a formula applied at every index of a shape, and optionally the sum of its
// first output. The order of that sum follows from shapes and types alone.
#pragma once

#include "kernels/pass.h"
#include "kernels/tensor.h"

typedef struct Lane Lane;

enum { MAX_MAP_INPUTS = 5, MAX_MAP_OUTPUTS = 3, MAX_MAP_PARAMETERS = 12 };

typedef enum {
    LOOP_MAP,
    LOOP_SUM,         // can also sum output 0
    LOOP_CHANNELS,    // input CHANNEL_INPUT has one value for each channel; the rest are dense
    LOOP_CHANNEL_SUM, // the same, and can sum output 0 for each channel
} LoopKind;

enum { CHANNEL_INPUT = 1 };

// Applies a formula to `count` elements of a pass's real type, a multiple of the vector width.
typedef void CpuFormula(const void *const *inputs, void *const *outputs, const void *parameters,
                        size_t count);

typedef struct {
    const void *packed[DATATYPE_END]; // kernels with 128-bit accesses, by storage type
    const void *runs[DATATYPE_END];   // the same for long runs of one channel
    const void *strided;              // the kernel for any strides and types
} CudaFormula;

typedef struct {
    LoopKind loop;
    int input_count;
    int output_count;
    CpuFormula *cpu[CPU_TARGET_COUNT][PRECISION_COUNT];
    const CudaFormula *cuda[PRECISION_COUNT];
    const char *name; // of its function
    const char *file; // that defines it
} Formula;

// Without data, an input reads as `constant` and an output is dropped.
typedef struct {
    void *data;
    Datatype datatype;
    double constant;
    size_t strides[MAX_RANK]; // in elements; 0 repeats
} Operand;

// An output may be an input, element for element.
typedef struct {
    const Formula *formula;
    Datatype datatype; // sets the precision; operands of another float type are converted
    Shape shape;
    Operand inputs[MAX_MAP_INPUTS];
    Operand outputs[MAX_MAP_OUTPUTS];
    double parameters[MAX_MAP_PARAMETERS];
    Tensor sum; // no data: no sum
    double sum_divisor;
    Axis channels;
    void *scratch; // for a sum by channel
} Map;

// `tensor`, broadcast to `shape`. An absent tensor reads as 1.
Operand map_operand(const Tensor *tensor, const Shape *shape);

// Merges the dimensions that every operand walks as one, and queues the map.
void map_launch(Lane *lane, Map *map);

HOST_DEVICE size_t operand_offset(const Operand *operand, const Shape *shape, size_t index) {
    size_t offset = 0;
    for (int i = shape->rank - 1; i > 0; i--) {
        offset += index % shape->dims[i] * operand->strides[i];
        index /= shape->dims[i];
    }
    return offset + index * operand->strides[0];
}
