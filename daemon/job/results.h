// What a job returns, held until the reply has it.
#pragma once

#include "daemon/job/binding.h"
#include "daemon/store/context.h"
#include "daemon/store/region.h"

typedef struct {
    const Returned *returned;
    Region *region; // if it has one, the output is written there and not into the reply
    ValueType type; // absent for the gradient of an optional input that was not given
    // After a run its data is in one of these.
    Buffer *buffer;
    size_t buffer_offset; // where its rows begin, if the buffer is a batch's
    const char *bytes;
    size_t staged_offset;
} Result;

// Zero is a closed one.
typedef struct {
    Result *items;
    size_t count;
    char *staged; // a copy of the lane's staging, which holds the small ones
    size_t staged_bytes;
} Results;

// Close the results whatever happens.
Status results_open(Results *results, const Context *context, const Binding *binding);
// Lets go of what the last run gave.
void results_clear(Results *results);

// Refuses a type that does not fit the result's region.
Status result_set_type(Result *result, const ValueType *type);
// Once each that is present has its buffer or its offset: makes room for the copy of the staging.
Status results_expect_staged(Results *results, size_t bytes);

// Writes those that have regions.
Status results_deliver(const Results *results);
void results_close(Results *results);
