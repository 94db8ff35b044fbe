// Ops that draw random numbers. They only read their generator: a node after them advances it.
#pragma once

#include "kernels/ops/building.h"

// clang-format off
#define GENERATOR_INPUT {"generator", PORT_INDEX, .rank = 1, .is_generator = true}
#define DRAWN_SHAPE {"shape", PARAMETER_SHAPE, INFINITY}
#define DRAWN_DATATYPE {"datatype", PARAMETER_DATATYPE, INFINITY}
// clang-format on

// That it is a seed and a counter.
Status check_generator(const Call *call);
// Checks that too. The output has the shape that the parameter gives, or none.
Status describe_drawn(Call *call, Datatype datatype);
// What the parameter says, or else `fallback`.
Datatype drawn_datatype(const Call *call, int parameter, Datatype fallback);
Status check_is_float(Datatype datatype);

// Draws into the call's output, between or about two constants.
Draws draws_for(const Call *call, DrawKind kind, double first, double second);
