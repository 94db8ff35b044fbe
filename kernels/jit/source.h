// The CUDA source of a fusion's kernel. It is made of the formulas' names and of small whole
// numbers, such as an instruction's place, and holds nothing that a client wrote.
#pragma once

#include "kernels/jit/launch.h"
#include "protocol/text.h"

#define KERNEL_NAME "fusion"

Status fusion_source(const Fusion *fusion, Form form, Text *source);
