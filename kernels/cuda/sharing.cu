#include "kernels/cuda/cuda.cuh"

#include <cstring>

static_assert(sizeof(IpcHandle) == sizeof(cudaIpcMemHandle_t));

static Status pin(Backend *backend, void *memory, size_t bytes) {
    cuda_enter(backend);
    return cuda_status(backend, cudaHostRegister(memory, bytes, cudaHostRegisterDefault),
                       "pin the memory");
}

static void unpin(Backend *backend, void *memory) {
    cuda_enter(backend);
    cudaHostUnregister(memory);
}

static cudaError_t zero_and_export(void *memory, size_t bytes, IpcHandle *handle) {
    cudaError_t error = cudaMemsetAsync(memory, 0, bytes, cudaStreamPerThread);
    if (error == cudaSuccess) error = cudaStreamSynchronize(cudaStreamPerThread);
    cudaIpcMemHandle_t exported = {};
    if (error == cudaSuccess) error = cudaIpcGetMemHandle(&exported, memory);
    memcpy(handle, &exported, sizeof exported);
    return error;
}

// Pooled memory has no handle, so this is a block of its own.
static Status allocate_exported(Backend *backend, size_t bytes, void **memory, IpcHandle *handle) {
    cuda_enter(backend);
    const size_t whole = round_up(max_size(bytes, 1), EXPORT_GRANULE);
    if (cudaMalloc(memory, whole) != cudaSuccess) {
        cudaGetLastError(); // or a library would find it
        cuda_trim(backend);
        TRY(cuda_status(backend, cudaMalloc(memory, whole), "allocate memory to export"));
    }
    const cudaError_t error = zero_and_export(*memory, whole, handle);
    if (error != cudaSuccess) cudaFree(*memory);
    return cuda_status(backend, error, "export memory");
}

static void release_exported(Backend *backend, void *memory) {
    cuda_enter(backend);
    backend_note_unmapping(backend);
    cudaFree(memory);
    backend_note_unmapping(backend);
}

// How much is mapped from `memory` on, or 0. Only the driver knows, and a client may claim more.
static size_t mapped_bytes(void *memory) {
    using AddressRange = int(char **base, size_t *bytes, void *address);
    auto *range = reinterpret_cast<AddressRange *>(cuda_driver_function("cuMemGetAddressRange"));
    char *base = nullptr;
    size_t bytes = 0;
    if (!range || range(&base, &bytes, memory) != 0) return 0;
    return static_cast<size_t>(base + bytes - static_cast<char *>(memory));
}

static Status import(Backend *backend, const IpcHandle *handle, void **memory, size_t *bytes) {
    cuda_enter(backend);
    cudaIpcMemHandle_t imported;
    memcpy(&imported, handle, sizeof imported);
    const Status status =
        cuda_status(backend, cudaIpcOpenMemHandle(memory, imported, cudaIpcMemLazyEnablePeerAccess),
                    "open the handle");
    if (status != STATUS_OK) return status == STATUS_INTERNAL ? STATUS_BAD_REQUEST : status;
    *bytes = mapped_bytes(*memory);
    return STATUS_OK;
}

static void release_imported(Backend *backend, void *memory) {
    cuda_enter(backend);
    backend_note_unmapping(backend);
    cudaIpcCloseMemHandle(memory);
    backend_note_unmapping(backend);
}

const Sharing cuda_sharing = {pin,    unpin,           allocate_exported, release_exported,
                              import, release_imported};
