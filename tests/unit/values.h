// Test data on the host, as doubles. Arrays last until free_host_arrays().
#pragma once

#include "protocol/datatype.h"

#include <stdint.h>

enum { FLOAT_TYPE_COUNT = 4 };
extern const Datatype float_types[FLOAT_TYPE_COUNT];

// Zeroed.
void *host_array(size_t count, size_t size);
void free_host_arrays(void);

void seed_values(uint64_t seed);
uint64_t random_bits(void);
double random_between(double low, double high);
double *random_values(size_t count, double low, double high);
double *copy_values(const double *values, size_t count);

// The nearest value of a float type.
double rounded_to(Datatype datatype, double value);
// Elements of any type. `values` become what was stored; integers must be in range.
void *encode(Datatype datatype, double *values, size_t count);
double *decode(Datatype datatype, const void *elements, size_t count);
