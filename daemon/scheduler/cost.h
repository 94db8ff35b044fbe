// What a piece of work takes of the device. It starts as a guess from sizes, and follows what is
// measured. Any number of threads may share one.
#pragma once

#include "daemon/system/clock.h"

#include <stdatomic.h>
#include <stdbool.h>

// A load is the part of the device that work keeps busy, out of this.
enum { WHOLE_DEVICE = 256 };

// No hitch makes short work take this long.
#define BEYOND_NOISE (50 * MILLISECOND)

// Zero is not known yet.
typedef struct {
    _Atomic Nanoseconds time; // with the device to itself
    atomic_uint load;
    atomic_uint slow_runs; // in a row
    _Atomic Nanoseconds fastest_slow_run;
} Cost;

void cost_guess(Cost *cost, Nanoseconds time, unsigned load);
// A run took `elapsed`, of which about `own` was not spent behind other work.
void cost_measure(Cost *cost, Nanoseconds elapsed, Nanoseconds own);

static inline Nanoseconds cost_time(const Cost *cost) {
    return atomic_load_explicit(&cost->time, memory_order_relaxed);
}

static inline unsigned cost_load(const Cost *cost) {
    return atomic_load_explicit(&cost->load, memory_order_relaxed);
}
