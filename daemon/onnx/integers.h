// Arithmetic on integers that ONNX has and programs have not. Users cannot name these operators.
#pragma once

#include "daemon/graph/builder.h"

// `kind` is INTEGER_QUOTIENT or one after it. The inputs broadcast, and have one type.
ValueId integer_binary(Builder *builder, ElementKind kind, ValueId a, ValueId b);
// The low bits of x, in the type of the scalar `zero`.
ValueId integer_wrapped(Builder *builder, ValueId x, ValueId zero);

bool is_integer_operator(const Operator *op);
