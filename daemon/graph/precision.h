// The type of a model's products and activations.
#pragma once

#include "protocol/status.h"

typedef enum { PRECISION_FP32, PRECISION_TF32, PRECISION_FP16, PRECISION_BF16 } Precision;

const char *precision_name(Precision precision);
Status precision_parse(const char *name, Precision *precision);
