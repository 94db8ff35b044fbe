#include "tests/unit/values.h"

#include "kernels/math/scalar.h"

#include <stdlib.h>

const Datatype float_types[FLOAT_TYPE_COUNT] = {DATATYPE_FP32, DATATYPE_FP16, DATATYPE_BF16,
                                                DATATYPE_FP64};

typedef struct HostArray {
    struct HostArray *earlier;
    max_align_t data[];
} HostArray;

static HostArray *latest_array;
static uint64_t random_state;

void *host_array(size_t count, size_t size) {
    HostArray *array = calloc(1, sizeof *array + count * size);
    if (!array) abort();
    array->earlier = latest_array;
    latest_array = array;
    return array->data;
}

void free_host_arrays(void) {
    while (latest_array) {
        HostArray *earlier = latest_array->earlier;
        free(latest_array);
        latest_array = earlier;
    }
}

void seed_values(uint64_t seed) {
    random_state = seed;
}

// SplitMix64, so that every platform tests the same values.
uint64_t random_bits(void) {
    uint64_t bits = random_state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

double random_between(double low, double high) {
    return low + (high - low) * ((double)(random_bits() >> 11) * 0x1p-53);
}

double *random_values(size_t count, double low, double high) {
    double *values = host_array(count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = random_between(low, high);
    return values;
}

double *copy_values(const double *values, size_t count) {
    return memcpy(host_array(count, sizeof *values), values, count * sizeof *values);
}

double rounded_to(Datatype datatype, double value) {
    switch (datatype) {
    case DATATYPE_FP16: return fp16_to_float(fp16_from_float(float_rounded_to_odd(value)));
    case DATATYPE_BF16: return bf16_to_float(bf16_from_float(float_rounded_to_odd(value)));
    case DATATYPE_FP32: return (float)value;
    default: return value;
    }
}

void *encode(Datatype datatype, double *values, size_t count) {
    void *elements = host_array(count, datatype_size(datatype));
    for (size_t i = 0; i < count; i++) {
        if (datatype_is_float(datatype)) {
            values[i] = rounded_to(datatype, values[i]);
            store_double(elements, datatype, i, values[i]);
        } else {
            values[i] = trunc(values[i]);
            store_integer(elements, datatype, i,
                          values[i] < 0 ? (uint64_t)(int64_t)values[i] : (uint64_t)values[i]);
        }
    }
    return elements;
}

double *decode(Datatype datatype, const void *elements, size_t count) {
    double *values = host_array(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        if (datatype_is_float(datatype))
            values[i] = load_double(elements, datatype, i);
        else if (datatype == DATATYPE_UINT64)
            values[i] = (double)((const uint64_t *)elements)[i];
        else
            values[i] = (double)load_integer(elements, datatype, i);
    }
    return values;
}
