// What digitize and histogram share: their inputs, and the parameters that they begin with.
#pragma once

#include "kernels/ops/building.h"

enum { X, BOUNDARIES };
enum { SIDE, NUM_BINS, LOW, HIGH, BINNING_PARAMETER_COUNT };

extern const char *const binning_sides[];

// clang-format off
#define BINNING_INPUTS                                                                             \
    {"x", PORT_NUMBER, .derivative = DERIVATIVE_CONSTANT},                                         \
    {"boundaries", PORT_BOUNDARIES, .optional = true, .derivative = DERIVATIVE_CONSTANT}
// clang-format on

#define BINNING_PARAMETERS                                                                         \
    CHOICE_PARAMETER("side", 0, binning_sides),                                                    \
        INTEGER_PARAMETER("num_bins", 128, 0, MAX_BOUNDARIES),                                     \
        RANGE_PARAMETER("low", 0, -FLT_MAX, FLT_MAX),                                              \
        RANGE_PARAMETER("high", 100, -FLT_MAX, FLT_MAX)

// Whether x is [N, columns], and each column has a row of boundaries.
bool binning_has_columns(const Call *call);
// For each column, if there are any.
size_t binning_boundary_count(const Call *call);
Status binning_infer(Call *call);
Status binning_prepare(Call *call);
void binning_launch(Lane *lane, const Call *call, bool histogram);
