// Opens a GPU, and tells an error that costs a request from one that costs the device.
#include "kernels/cuda/cuda.cuh"

extern "C" {
#include "kernels/gpu_presence.h"
#include "kernels/jit/compiler.h"
}

#include <cstdio>
#include <cstdlib>

CudaBackend *cuda_enter(Backend *backend) {
    static thread_local int current = -1;
    if (current != backend->device_id && cudaSetDevice(backend->device_id) == cudaSuccess)
        current = backend->device_id;
    return cuda_of(backend);
}

Status cuda_status(Backend *backend, cudaError_t error, const char *action) {
    if (error == cudaSuccess) return STATUS_OK;
    // Clears this thread's slot, or a later call would get the blame. A fatal error comes back.
    cudaGetLastError();
    CudaBackend *cuda = cuda_of(backend);
    const cudaError_t next = cudaStreamQuery(cuda->pool_stream);
    Status status = error == cudaErrorMemoryAllocation ? STATUS_OUT_OF_MEMORY : STATUS_INTERNAL;
    if (next != cudaSuccess && next != cudaErrorNotReady) {
        __atomic_store_n(&cuda->failed, true, __ATOMIC_RELAXED);
        status = STATUS_DEVICE_FAILED;
    }
    return fail(status, "%s cannot %s: %s", backend->name, action, cudaGetErrorString(error));
}

void *cuda_driver_function(const char *name) {
    void *function = nullptr;
#if CUDART_VERSION >= 12050
    constexpr unsigned API_VERSION = 12000;
    cudaGetDriverEntryPointByVersion(name, &function, API_VERSION, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
    return function;
}

static bool has_failed(Backend *backend) {
    return __atomic_load_n(&cuda_of(backend)->failed, __ATOMIC_RELAXED);
}

static void close_backend(Backend *backend) {
    CudaBackend *cuda = cuda_enter(backend);
    compiler_destroy(backend->compiler);
    if (cuda->pool_stream) {
        cudaStreamSynchronize(cuda->pool_stream);
        cudaStreamDestroy(cuda->pool_stream);
    }
    if (cuda->pool) cudaMemPoolDestroy(cuda->pool);
    free(cuda);
}

static void set_functions(Backend *backend) {
    backend->sharing = &cuda_sharing;
    backend->close = close_backend;
    backend->has_failed = has_failed;
    backend->libraries = cuda_libraries;
    backend->read_figures = cuda_read_figures;
    backend->allocate = cuda_allocate;
    backend->release = cuda_release;
    backend->trim = cuda_trim;
    backend->open_lane = cuda_open_lane;
    backend->close_lane = cuda_close_lane;
    backend->finish = cuda_finish;
    backend->copy = cuda_copy;
    backend->fill = cuda_fill;
    backend->stamp = cuda_stamp;
    backend->map = cuda_map;
    backend->channel_sum_scratch = cuda_channel_sum_scratch;
    backend->sum_axis = cuda_sum_axis;
    backend->digitize = cuda_digitize;
    backend->softmax = cuda_softmax;
    backend->class_loss = cuda_class_loss;
    backend->advantages = cuda_advantages;
    backend->quantiles_scratch = cuda_quantiles_scratch;
    backend->quantiles = cuda_quantiles;
    backend->tasks = cuda_tasks;
    backend->narrow = cuda_narrow;
    backend->row_sums_scratch = cuda_row_sums_scratch;
    backend->row_sums = cuda_row_sums;
    backend->elementwise = cuda_elementwise;
    backend->lines = cuda_lines;
    backend->draws = cuda_draws;
    backend->fusion_scratch = cuda_fusion_scratch;
    backend->fusion = cuda_fusion;
    backend->prepare_product = cuda_prepare_product;
    backend->product = cuda_product;
    backend->can_attend = cuda_can_attend;
    backend->attention = cuda_attention;
    backend->convolution_library = cuda_convolution_library;
    backend->prepare_convolution = cuda_prepare_convolution;
    backend->convolution = cuda_convolution;
    backend->pooling = cuda_pooling;
    backend->update = cuda_update;
    backend->passes_checks = cuda_passes_checks;
    backend->record = cuda_record;
    backend->branch = cuda_branch;
    backend->replay = cuda_replay;
    backend->forget = cuda_forget;
}

CudaVersions cuda_versions(void) {
    CudaVersions versions = {CUDART_VERSION, 0};
    if (cudaDriverGetVersion(&versions.driver) != cudaSuccess) versions.driver = 0;
    return versions;
}

static Status check_present(int device) {
    const int driver = cuda_versions().driver;
    int count = 0;
    const cudaError_t error = driver > 0 ? cudaGetDeviceCount(&count) : cudaErrorNoDevice;
    if (error == cudaSuccess && device >= 0 && device < count) return STATUS_OK;
    if (error == cudaSuccess)
        return fail(STATUS_UNAVAILABLE, "there is no GPU %d: %d can be seen", device, count);
    if (!gpu_is_present("", driver > 0))
        return fail(STATUS_NOT_FOUND, "%s",
                    driver > 0 ? cudaGetErrorString(error) : "no NVIDIA driver is installed");
    if (driver == 0)
        return fail(STATUS_UNAVAILABLE, "the driver's libcuda.so.1 cannot be loaded; install it, "
                                        "or add its folder to LD_LIBRARY_PATH");
    if (error == cudaErrorInsufficientDriver)
        return fail(STATUS_UNAVAILABLE,
                    "the driver runs CUDA up to %d.%d, and this build has CUDA %d; update the "
                    "driver, or build with a toolkit that it runs, 12.0 or later",
                    driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    return fail(STATUS_UNAVAILABLE,
                "CUDA says \"%s\"; see that nvidia-smi works for this user, and that "
                "/dev/nvidia-uvm exists, which nvidia-modprobe -u -c 0 makes",
                cudaGetErrorString(error));
}

// Never launched: its attributes say whether this build has code for the device, and which.
static __global__ void probe() {
    await_earlier_kernels();
}

static Status describe(CudaBackend *cuda) {
    Backend *backend = &cuda->base;
    cudaDeviceProp device;
    TRY(cuda_status(backend, cudaSetDevice(backend->device_id), "start"));
    TRY(cuda_status(backend, cudaGetDeviceProperties(&device, backend->device_id), "start"));
    if (device.major * 10 + device.minor < 75)
        return fail(STATUS_UNAVAILABLE,
                    "the %s has compute capability %d.%d, and tensord needs 7.5 or later",
                    device.name, device.major, device.minor);
    cudaFuncAttributes code;
    if (cudaFuncGetAttributes(&code, probe) != cudaSuccess)
        return fail(STATUS_UNAVAILABLE, "this build has no code for the %s: make CUDA_ARCH=%d%d",
                    device.name, device.major, device.minor);
    snprintf(backend->description, sizeof backend->description, "%s, sm_%d%d", device.name,
             device.major, device.minor);
    int driver = 0;
    cudaDriverGetVersion(&driver);
    snprintf(backend->kind, sizeof backend->kind, "%s (%d multiprocessors, CUDA %d.%d)",
             device.name, device.multiProcessorCount, driver / 1000, driver % 1000 / 10);
    backend->memory_bytes = device.totalGlobalMem;
    backend->processors = cuda->multiprocessors = static_cast<unsigned>(device.multiProcessorCount);
    cuda->shared_bytes = device.sharedMemPerBlockOptin - MAX_STATIC_SHARED_BYTES;
    cuda->has_async_copies = code.ptxVersion >= 80;
    cuda->has_clusters = device.clusterLaunch && code.ptxVersion >= 90;
    cuda->has_convolution_tiles = cuda_has_convolution_tiles();
    cuda->overlaps_launches = code.ptxVersion >= 90;
    cuda->write_value =
        reinterpret_cast<WriteValue *>(cuda_driver_function("cuStreamWriteValue32"));
    return cuda_open_compiler(cuda, device.major * 10 + device.minor);
}

Status cuda_backend_open(int device, Backend **backend) {
    // With the default of 8 hardware queues, a lane would wait behind another's long work.
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no request is served yet
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    TRY(check_present(device));
    auto *cuda = static_cast<CudaBackend *>(calloc(1, sizeof(CudaBackend)));
    if (!cuda) return fail_out_of_host_memory();
    cuda->base.device_id = device;
    snprintf(cuda->base.name, sizeof cuda->base.name, "cuda:%d", device);
    set_functions(&cuda->base);
    Status status = describe(cuda);
    if (status == STATUS_OK) status = cuda_open_pool(cuda);
    if (status == STATUS_OK)
        *backend = &cuda->base;
    else
        close_backend(&cuda->base);
    return status;
}
