// The CPU back end's work along one dimension; see kernels/rows.h.
#pragma once

#include "kernels/cpu/cpu.h"

void cpu_softmax(Lane *lane, const Softmax *softmax);
void cpu_class_loss(Lane *lane, const ClassLoss *loss);
void cpu_advantages(Lane *lane, const Advantages *advantages);
size_t cpu_quantiles_scratch(size_t count, Datatype datatype);
void cpu_quantiles(Lane *lane, const Quantiles *quantiles);

// Where element 0 of a row lies.
static inline size_t row_start(Axis axis, size_t row) {
    if (axis.inner <= 1) return row * axis.length;
    return row / axis.inner * axis.length * axis.inner + row % axis.inner;
}

// What a class loss knows of a row before it reads the scores.
typedef struct {
    bool ignored;
    size_t target; // the class, if the targets are indices
    double weight; // of that class; 0 if there is none
    double scale;  // of the row's gradient
} ClassRow;

// The row's class index must have been checked.
ClassRow class_row(const ClassLoss *loss, size_t row, double divisor);

// These take the rows from `first` up to `end`.
typedef void SoftmaxLoop(const Softmax *softmax, size_t first, size_t end);
// Writes the gradient, and the rows' terms to the scratch.
typedef void ClassLossLoop(const ClassLoss *loss, double divisor, size_t first, size_t end);
// For environments, not rows.
typedef void AdvantagesLoop(const Advantages *advantages, size_t first, size_t end);

CPU_PASSES_DECLARE(SoftmaxLoop, cpu_softmax_rows);
CPU_PASSES_DECLARE(SoftmaxLoop, cpu_short_softmax_rows);
CPU_PASSES_DECLARE(ClassLossLoop, cpu_cross_entropy_rows);
CPU_PASSES_DECLARE(AdvantagesLoop, cpu_advantage_columns);

// Short or strided rows go through the vector loops side by side, one to a lane.
static inline bool rows_run_side_by_side(Axis axis) {
    return axis.inner > 1 || axis.length < 24;
}

enum { LONGEST_SHORT_ROW = 256 };

Split split_rows(Axis axis);
