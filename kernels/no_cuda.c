// Stands in for kernels/cuda/ in a build without nvcc.
#include "kernels/backend.h"

Status cuda_backend_open(int device, Backend **backend) {
    (void)device;
    *backend = NULL;
    return fail(STATUS_UNAVAILABLE, "this build has no CUDA support");
}
