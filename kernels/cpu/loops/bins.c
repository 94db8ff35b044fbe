// Digitization's search, over a block at a time. Every element takes the same number of halving
// steps, so there is no branch to mispredict. The FP32 pass searches float thresholds, from where
// the table of cells points; the FP64 pass searches all the exact ones.
#include "kernels/cpu/bins.h"
#include "kernels/cpu/loops/block.h"

#if REAL_BITS == 32

static void search_block(const BinSearch *search, size_t first, size_t count, int32_t *bins) {
    const Tensor *x = &search->digitize->x;
    const CellTable table = search->table;
    const int32_t total = (int32_t)table.count;
    Block block;
    const float *values = block_view(&block, x->data, x->datatype, first, count);
    count = whole_vectors(count);
    // NaN is past the last cell, which starts after every threshold.
    FOR_VECTORS(i, count) {
        bins[i] = (int32_t)(isnan(values[i]) ? table.cells : cell_of(table.scale, values[i]));
    }
    for (size_t i = 0; i < count; i++) bins[i] = (int32_t)table.starts[bins[i]];
    for (int32_t step = search->first_step; step > 0; step /= 2) {
        FOR_VECTORS(i, count) {
            const int32_t next = bins[i] + (total - bins[i] < step ? total - bins[i] : step);
            bins[i] = values[i] >= table.thresholds[next - 1] ? next : bins[i];
        }
    }
}

#else

static void search_block(const BinSearch *search, size_t first, size_t count, int32_t *bins) {
    const Tensor *x = &search->digitize->x;
    const Exact *thresholds = search->digitize->scratch;
    const int32_t total = (int32_t)search->digitize->boundary_count;
    Exact values[BLOCK];
    for (size_t i = 0; i < count; i++) {
        values[i] = load_exact(x->data, x->datatype, first + i);
        bins[i] = isnan(values[i].nearest) ? total : 0;
    }
    for (int32_t step = search->first_step; step > 0; step /= 2) {
        for (size_t i = 0; i < count; i++) {
            const int32_t jump = total - bins[i] < step ? total - bins[i] : step;
            const Exact threshold = thresholds[bins[i] + jump - 1];
            const bool reached =
                (values[i].nearest > threshold.nearest) |
                ((values[i].nearest == threshold.nearest) & (values[i].rest >= threshold.rest));
            bins[i] += reached * jump;
        }
    }
}

#endif

FORMULA void store_as(const int32_t *bins, void *to, Datatype datatype, size_t first,
                      size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) store_integer(to, datatype, first + i, (uint32_t)bins[i]);
}

static void store_bins(const int32_t *bins, const Tensor *result, size_t first, size_t count) {
    switch (datatype_size(result->datatype)) {
    case 8: store_as(bins, result->data, DATATYPE_INT64, first, count); break;
    case 4: store_as(bins, result->data, DATATYPE_INT32, first, count); break;
    case 2: store_as(bins, result->data, DATATYPE_INT16, first, count); break;
    default: store_as(bins, result->data, DATATYPE_UINT8, first, count);
    }
}

void PASS_NAME(cpu_bins)(const BinSearch *search, size_t first, size_t end, Tally *tally) {
    for (; first < end; first += BLOCK) {
        _Alignas(64) int32_t bins[BLOCK];
        const size_t count = min_size(BLOCK, end - first);
        search_block(search, first, count, bins);
        if (tally)
            tally_add(tally, bins, count);
        else
            store_bins(bins, &search->digitize->result, first, count);
    }
}
