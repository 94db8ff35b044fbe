// Runs cmocka tests on each back end, and gives them device tensors. Tests reach device memory only
// through these functions, so that they are the same on a GPU.
//
// TENSORD_TEST_DEVICE=cuda leaves the CPU out, and makes a missing GPU a failure.
// TENSORD_TEST_SMALL=1 asks for few and small cases, as compute-sanitizer needs.
#pragma once

#include "kernels/op.h"
#include "tests/unit/expect.h"
#include "tests/unit/values.h"

typedef struct {
    Backend *backend;
    Lane *lane;
    const char *instructions; // NULL on a GPU
    size_t misalignment;      // of the tensors made from now on, in elements; each test starts at 0
} TestDevice;

extern TestDevice device;

// Each returns what main() should. A back end that is absent reports its tests as skipped.
int run_on_each_backend(const struct CMUnitTest *tests, size_t count);
int run_on_gpu(const struct CMUnitTest *tests, size_t count);

bool small_run(void);
void skip_if_small(void);
void skip_because(const char *reason);

// Waits for the lane's work, and returns its fault word.
uint64_t finish_work(void);

// A tensor between two guard bands, filled with a value that no test expects.
Tensor poisoned(Datatype datatype, Shape shape);
// Memory that is aligned as the daemon's scratch is, guarded, and full of NaN.
void *scratch_memory(size_t bytes);
// Rounds `values` to the type in place, so that a reference sees what the kernel sees.
Tensor upload(Datatype datatype, Shape shape, double *values);
Tensor upload_bytes(Datatype datatype, Shape shape, const void *bytes);
// `count` elements from `first`, as a vector.
Tensor slice(const Tensor *tensor, size_t first, size_t count);
// Rounds `values` as upload() does.
void overwrite(const Tensor *tensor, double *values);

void *download_bytes(const Tensor *tensor);
double *download(const Tensor *tensor);

// Checks every guard band, and frees all tensors and host arrays. A test's end does this too.
void end_case(void);
