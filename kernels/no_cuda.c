// Stands in for kernels/cuda/ in a build without nvcc.
#include "kernels/backend.h"
#include "kernels/gpu_presence.h"

Status cuda_backend_open(int device, Backend **backend) {
    (void)device;
    *backend = NULL;
    if (!gpu_is_present("", false)) return fail(STATUS_NOT_FOUND, "this build has no CUDA support");
    return fail(STATUS_UNAVAILABLE, "this build has no CUDA support; install the CUDA toolkit, "
                                    "12.0 or later, and run make again");
}

CudaVersions cuda_versions(void) {
    return (CudaVersions){0};
}
