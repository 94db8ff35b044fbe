// How a GPU goes through a fusion: what its kernel is compiled for, and what each launch gives it.
#pragma once

#include "kernels/fusion.h"
#include "kernels/jit/arguments.h"

// It follows from types and instructions. Of lengths, only whether held rows are short counts, and
// then whether they are whole packs.
typedef struct {
    int lanes;
    int packs;
    bool is_flat;
    bool has_totals;
    bool has_column_sums;
    bool has_row_sums; // among the outputs
    bool has_stores;
    bool has_short_rows; // held ones, which leave registers for what all rows share
    bool joins_rows;     // short ones that are not whole packs
    bool goes_along;     // a piece may have several tiles
    bool prefetches;
    bool may_branch; // between two copies of a tile's work, which take longer to compile
    unsigned most_threads;
    unsigned least_blocks; // on a multiprocessor, for which registers must suffice; or 0
} Form;

typedef struct {
    Walk walk;
    size_t blocks;
    unsigned threads;
    SumParts parts;
} Geometry;

enum {
    MAX_WORDS = WORDS_PER_INPUT * MAX_FUSION_INPUTS + MAX_FUSION_OUTPUTS + MAX_FUSION_SUMS +
    MAX_FUSION_NUMBERS
};

// A kernel takes only the words that it has.
typedef struct {
    Walk walk;
    Word words[MAX_WORDS];
} KernelArguments;

Form fusion_form(const Fusion *fusion);
// For short rows: the form that it would have at the other kind of length.
Form fusion_twin_form(const Fusion *fusion);
Geometry fusion_geometry(const Fusion *fusion, unsigned multiprocessors);
void fusion_arguments(const FusionCall *call, const Geometry *geometry, KernelArguments *arguments);

static inline bool output_sums_rows(const FusionOutput *output) {
    return output->is_sum && access_extent(output->access) == EXTENT_ROW;
}
