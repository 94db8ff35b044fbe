// The CPU back end's attention.
#pragma once

#include "kernels/attention.h"
#include "kernels/cpu/cpu.h"

// A task keeps its queries and its results on its stack.
enum { WIDEST_HEAD = 128 };

bool cpu_can_attend(const Backend *backend, const Attention *attention);
void cpu_attention(Lane *lane, const Attention *attention);

typedef void AttentionLoop(Lane *lane, const Attention *attention);
CPU_PASSES_DECLARE(AttentionLoop, cpu_attend);
