// How the CPU runs a fusion: a tile at a time, one instruction after another, with each result in
// a slot that stays in the cache.
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/fusion.h"

typedef struct {
    size_t height; // of a tile, in rows; 1 unless it has whole ones
    size_t width;
    size_t across; // the tiles in a row
    Split split;   // of the tiles
    SumParts parts;

    // By instruction. Slot 0 is for what no instruction reads.
    uint8_t slots[MAX_INSTRUCTIONS];
    size_t slot_elements;
    // The scratch has the parts of the sums, and then all the slots for each task that is running.
    size_t first_workspace;
    size_t workspace_bytes;
    size_t workspace_count;
} Tiling;

typedef void FusionLoop(Lane *lane, const FusionCall *call, const Tiling *tiling);
CPU_PASSES_DECLARE(FusionLoop, cpu_fusion_loop);

size_t cpu_fusion_scratch(const Backend *backend, const Fusion *fusion);
void cpu_fusion(Lane *lane, const FusionCall *call);
