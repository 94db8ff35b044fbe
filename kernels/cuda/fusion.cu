// Loads and launches the kernels that kernels/jit compiles. That takes the driver's own functions
// before CUDA 12.8.
#include "kernels/cuda/sum_axis.cuh"

extern "C" {
#include "kernels/jit/compiler.h"
#include "kernels/jit/launch.h"
#include "kernels/jit/source.h"
}

#include <cuda.h>

// The driver's errors have the numbers of the runtime's.
#define DRIVER(name, ...)                                                                          \
    [&] {                                                                                          \
        static const auto call = reinterpret_cast<decltype(&(name))>(cuda_driver_function(#name)); \
        return call ? static_cast<cudaError_t>(call(__VA_ARGS__)) : cudaErrorNotSupported;         \
    }()

static void unload(Backend *backend, void *module) {
    cuda_enter(backend);
    DRIVER(cuModuleUnload, static_cast<CUmodule>(module));
}

static Status load(Backend *backend, const void *binary, void **module, void **function) {
    cuda_enter(backend);
    CUmodule loaded = nullptr;
    CUfunction kernel = nullptr;
    cudaError_t error = DRIVER(cuModuleLoadData, &loaded, binary);
    if (error == cudaSuccess) error = DRIVER(cuModuleGetFunction, &kernel, loaded, KERNEL_NAME);
    if (error == cudaSuccess) {
        *module = loaded;
        *function = kernel;
    } else if (loaded) {
        unload(backend, loaded);
    }
    return cuda_status(backend, error, "load a fused kernel");
}

Status cuda_open_compiler(CudaBackend *cuda, int architecture) {
    return compiler_create({&cuda->base, CUDART_VERSION / 1000, architecture, load, unload},
                           &cuda->base.compiler);
}

size_t cuda_fusion_scratch(const Backend *backend, const Fusion *fusion) {
    const unsigned multiprocessors = cuda_of(const_cast<Backend *>(backend))->multiprocessors;
    return fusion_parts_offset(fusion, fusion->output_count,
                               fusion_geometry(fusion, multiprocessors).parts);
}

static void finish_sums(Lane *lane, const FusionCall *call, SumParts parts) {
    static_assert(MAX_FUSION_SUMS <= MOST_SUMS_AT_ONCE);
    const Fusion *fusion = call->fusion;
    SumOfDoubles sums[MAX_FUSION_SUMS];
    size_t count = 0;
    for (size_t i = 0; i < fusion->output_count; i++) {
        const FusionOutput *output = &fusion->outputs[i];
        if (!output->is_sum) continue;
        sums[count++] = {static_cast<char *>(call->scratch) + fusion_parts_offset(fusion, i, parts),
                         fusion_parts_axis(fusion, i, parts), call->outputs[i], output->datatype,
                         output->divisor};
    }
    cuda_sum_doubles(lane, sums, count);
}

void cuda_fusion(Lane *lane, const FusionCall *call) {
    const CudaBackend *cuda = cuda_of(lane->backend);
    const Geometry geometry = fusion_geometry(call->fusion, cuda->multiprocessors);
    if (cuda_lane(lane)->error != cudaSuccess) return;
    KernelArguments arguments;
    fusion_arguments(call, &geometry, &arguments);
    CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    overlap.value.programmaticStreamSerializationAllowed = cuda->overlaps_launches;
    const CUlaunchConfig config = {static_cast<unsigned>(geometry.blocks),
                                   1,
                                   1,
                                   geometry.threads,
                                   1,
                                   1,
                                   0,
                                   cuda_stream(lane),
                                   &overlap,
                                   1};
    void *list[] = {&arguments};
    auto *const kernel = static_cast<CUfunction>(kernel_function(call->fusion->kernel));
    cuda_note(lane, DRIVER(cuLaunchKernelEx, &config, kernel, list, nullptr));
    finish_sums(lane, call, geometry.parts);
}
