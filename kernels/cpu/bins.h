// What digitize.c shares with its loop.
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/math/bin_search.h"

typedef struct {
    const Digitize *digitize;
    CellTable table;    // if x fits a float
    int32_t first_step; // a power of two, or 0 if there are no boundaries
} BinSearch;

enum { MAX_PRIVATE_BINS = 8192 };

// One task's part of a histogram. Threads would fight over a few bins, so each counts the first
// ones for itself.
typedef struct {
    _Atomic uint64_t *shared;
    size_t own[MAX_PRIVATE_BINS];
} Tally;

static inline void tally_add(Tally *tally, const int32_t *bins, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (bins[i] < MAX_PRIVATE_BINS)
            tally->own[bins[i]]++;
        else
            atomic_fetch_add_explicit(&tally->shared[bins[i]], 1, memory_order_relaxed);
    }
}

// Stores the bins of the elements from `first` up to `end`, or counts them if there is a tally.
typedef void BinLoop(const BinSearch *search, size_t first, size_t end, Tally *tally);

CPU_PASSES_DECLARE(BinLoop, cpu_bins);
