#include "kernels/cpu/loops/block.h"

#include "kernels/math/scalar.h"

#if defined(__F16C__) && REAL_BITS == 32
#include <immintrin.h>

// These convert whole vectors with the processor's instructions, and return how many elements.
static size_t read_fp16_vectors(real *to, const uint16_t *from, size_t count) {
    for (size_t i = 0; i + 8 <= count; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
    return count / 8 * 8;
}

static size_t write_fp16_vectors(const real *from, uint16_t *to, size_t count) {
    for (size_t i = 0; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(to + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    return count / 8 * 8;
}
#else
#define read_fp16_vectors(to, from, count) 0
#define write_fp16_vectors(from, to, count) 0
#endif

// Inlined with a constant datatype, each of these is one vector loop.
FORMULA void read_as(real *to, const void *from, Datatype datatype, size_t start, size_t end) {
#pragma omp simd
    for (size_t i = start; i < end; i++)
        to[i] = datatype == DATATYPE_FP64 ? (real)((const double *)from)[i]
                                          : (real)load_float(from, datatype, i);
}

FORMULA void write_as(const real *from, void *to, Datatype datatype, size_t start, size_t end) {
#pragma omp simd
    for (size_t i = start; i < end; i++) {
        if (datatype == DATATYPE_FP64)
            ((double *)to)[i] = (double)from[i];
        else
            store_float(to, datatype, i, (float)from[i]);
    }
}

void block_read(real *to, const void *data, Datatype datatype, size_t first, size_t count) {
    const void *from = (const char *)data + first * datatype_size(datatype);
    switch (datatype) {
    case DATATYPE_FP16:
        read_as(to, from, DATATYPE_FP16, read_fp16_vectors(to, from, count), count);
        break;
    case DATATYPE_BF16: read_as(to, from, DATATYPE_BF16, 0, count); break;
    case DATATYPE_FP32: read_as(to, from, DATATYPE_FP32, 0, count); break;
    default: read_as(to, from, DATATYPE_FP64, 0, count);
    }
}

void block_write(const real *from, void *data, Datatype datatype, size_t first, size_t count) {
    void *to = (char *)data + first * datatype_size(datatype);
    switch (datatype) {
    case DATATYPE_FP16:
        write_as(from, to, DATATYPE_FP16, write_fp16_vectors(from, to, count), count);
        break;
    case DATATYPE_BF16: write_as(from, to, DATATYPE_BF16, 0, count); break;
    case DATATYPE_FP32: write_as(from, to, DATATYPE_FP32, 0, count); break;
    default: write_as(from, to, DATATYPE_FP64, 0, count);
    }
}

// Enough sums side by side to hide an addition's latency, and then a tree of them.
double block_sum(const real *values, size_t count) {
    enum { WAYS = 2 * VECTOR };
    double sums[WAYS] = {0};
    size_t i = 0;
    for (; i + WAYS <= count; i += WAYS)
#pragma GCC unroll 32
        for (size_t way = 0; way < WAYS; way++) sums[way] += (double)values[i + way];
    double quarters[WAYS / 4];
#pragma GCC unroll 8
    for (size_t way = 0; way < WAYS / 4; way++)
        quarters[way] = (sums[way] + sums[way + 8]) + (sums[way + 16] + sums[way + 24]);
    double sum = ((quarters[0] + quarters[4]) + (quarters[2] + quarters[6])) +
                 ((quarters[1] + quarters[5]) + (quarters[3] + quarters[7]));
    for (; i < count; i++) sum += (double)values[i];
    return sum;
}
