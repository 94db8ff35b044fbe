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
enum { WAYS = 32 };

#if defined(__AVX512F__) && REAL_BITS == 32
// The compiler would load 16 at a time, and take as long to part them as to add them.
static double sum_of_rounds(const real *values, size_t rounds) {
    __m512d sums[WAYS / 8] = {0};
    for (const real *end = values + rounds * WAYS; values < end; values += WAYS) {
#pragma GCC unroll 4
        for (size_t i = 0; i < WAYS / 8; i++)
            sums[i] += _mm512_cvtps_pd(_mm256_loadu_ps(values + 8 * i));
    }
    return _mm512_reduce_add_pd((sums[0] + sums[1]) + (sums[2] + sums[3]));
}
#else
static double sum_of_rounds(const real *values, size_t rounds) {
    double sums[WAYS] = {0};
    for (const real *end = values + rounds * WAYS; values < end; values += WAYS) {
#pragma GCC unroll 32
        for (size_t i = 0; i < WAYS; i++) sums[i] += (double)values[i];
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++)
        sums[i] = (sums[i] + sums[i + 8]) + (sums[i + 16] + sums[i + 24]);
    return ((sums[0] + sums[4]) + (sums[2] + sums[6])) +
           ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}
#endif

double block_sum(const real *values, size_t count) {
    double sum = count >= WAYS ? sum_of_rounds(values, count / WAYS) : 0;
    for (size_t i = count / WAYS * WAYS; i < count; i++) sum += (double)values[i];
    return sum;
}
