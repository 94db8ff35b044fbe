// What a call of an op, a program or an optimizer says: its inputs, and what to do with its
// outputs. What the names mean is the job's business.
#pragma once

#include "daemon/command/step_options.h"
#include "daemon/graph/graph.h"

enum { MAX_REQUEST_TENSORS = 65536, MAX_PROGRAM_STEPS = 4096, MAX_DECLARED_INPUTS = 1024 };

// Of data that is still arriving.
#define UNKNOWN_SIZE SIZE_MAX

typedef enum {
    SOURCE_NUMBERS,  // written out in the request
    SOURCE_BINARY,   // bytes that follow the request, in the order of the inputs
    SOURCE_RESIDENT, // a tensor that the daemon holds
    SOURCE_SHARED,   // a range of a shared memory region
    SOURCE_DECLARED, // none yet: a stored program's input, whose shape is a pattern
} InputSource;

typedef struct {
    const char *region; // NULL: none
    size_t offset;
    size_t bytes;
} SharedRange;

typedef struct {
    const char *name;
    InputSource source;
    ValueType type; // as far as it is stated
    bool has_shape;
    Numbers numbers;
    size_t binary_size;
    const char *resident;
    SharedRange shared;
} RequestInput;

typedef struct {
    const char *name;
    bool binary;
    SharedRange shared;
} RequestOutput;

typedef struct {
    const char *output;
    const char *resident;
} RequestStore;

// Triton's parameters for scheduling. 0 gives none.
typedef struct {
    uint64_t priority; // 1 is the highest
    uint64_t timeout;  // in microseconds
} Urgency;

// Zero is an empty one. It owns its arrays, and borrows its strings.
typedef struct {
    RequestInput *inputs; // those bound by "input.X" too
    size_t input_count;
    RequestOutput *outputs;
    size_t output_count;
    RequestStore *stores;
    size_t store_count;
    bool binary_outputs; // for outputs that are not listed, or listed by name alone
    bool wants_profile;
    StepOptions options;
    Urgency urgency;
} Inference;

// `kind` is what they are, as in "outputs".
Status check_request_count(size_t count, size_t limit, const char *kind);

// Whether it has data or a tensor for that input.
bool inference_gives(const Inference *inference, const char *name);
// Points its strings to copies in the pool.
Status inference_copy_strings(Inference *inference, Pool *pool);
size_t inference_bytes(const Inference *inference);
void inference_free(Inference *inference);

// Of an input that is binary or shared.
static inline size_t request_input_bytes(const RequestInput *input) {
    return input->source == SOURCE_BINARY ? input->binary_size : input->shared.bytes;
}
