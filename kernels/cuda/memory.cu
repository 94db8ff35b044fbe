// Pooled device memory, and the work that only moves bytes.
#include "kernels/cuda/fill.cuh"

#include <cstring>

Status cuda_open_pool(CudaBackend *cuda) {
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned};
    properties.location = {cudaMemLocationTypeDevice, cuda->base.device_id};
    // By default a pool gives its memory back whenever a stream is waited for.
    uint64_t kept_bytes = UINT64_MAX;
    cudaError_t error = cudaStreamCreateWithFlags(&cuda->pool_stream, cudaStreamNonBlocking);
    if (error == cudaSuccess) error = cudaMemPoolCreate(&cuda->pool, &properties);
    if (error == cudaSuccess)
        error = cudaMemPoolSetAttribute(cuda->pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
    return cuda_status(&cuda->base, error, "make a memory pool");
}

Status cuda_allocate(Backend *backend, size_t bytes, void **memory) {
    const CudaBackend *cuda = cuda_enter(backend);
    cudaError_t error = cudaErrorMemoryAllocation;
    if (bytes <= backend->memory_bytes)
        error = cudaMallocFromPoolAsync(memory, max_size(bytes, 1), cuda->pool, cuda->pool_stream);
    // That stream is idle, so this returns at once, and every other stream may use the memory.
    if (error == cudaSuccess) error = cudaStreamSynchronize(cuda->pool_stream);
    const Status status = cuda_status(backend, error, "allocate");
    if (status != STATUS_OUT_OF_MEMORY) return status;
    return fail(status, "%s has no room for %zu more bytes", backend->name, bytes);
}

void cuda_release(Backend *backend, void *memory) {
    if (memory) cudaFreeAsync(memory, cuda_enter(backend)->pool_stream);
}

void cuda_trim(Backend *backend) {
    const CudaBackend *cuda = cuda_enter(backend);
    cudaStreamSynchronize(cuda->pool_stream);
    backend_note_unmapping(backend);
    cudaMemPoolTrimTo(cuda->pool, 0);
    backend_note_unmapping(backend);
}

void cuda_copy(Lane *lane, void *to, const void *from, size_t bytes) {
    if (bytes > 0)
        cuda_note(lane, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cuda_stream(lane)));
}

namespace {

struct WordCopy {
    uint64_t *to;
    const uint64_t *from;
    size_t count;
};

__global__ void copy_words(WordCopy copy) {
    await_earlier_kernels();
    FOR_GRID(i, copy.count) copy.to[i] = copy.from[i];
}

constexpr size_t FILL_PACKS = 4;

__global__ __launch_bounds__(BLOCK) void fill_packs(const Fill fill) {
    await_earlier_kernels();
#pragma unroll
    for (size_t k = 0; k < FILL_PACKS; k++)
        fill.write((blockIdx.x * FILL_PACKS + k) * BLOCK + threadIdx.x);
}

} // namespace

// A kernel starts sooner than a copy engine, and does not queue behind other lanes' uploads.
void cuda_copy_tables(Lane *lane, void *to, std::initializer_list<Table> tables) {
    size_t *staged = &cuda_lane(lane)->staged_bytes;
    size_t total = 0;
    for (const Table &table : tables) total += table.bytes;
    const bool fits = *staged + total <= LANE_STAGING_BYTES / 2;
    char *staging = lane->staging + *staged;
    size_t offset = 0;
    for (const Table &table : tables) {
        if (fits)
            memcpy(staging + offset, table.data, table.bytes);
        else
            cuda_copy(lane, static_cast<char *>(to) + offset, table.data, table.bytes);
        offset += table.bytes;
    }
    if (!fits) return;
    *staged += total;
    const WordCopy copy = {static_cast<uint64_t *>(to), reinterpret_cast<uint64_t *>(staging),
                           total / sizeof(uint64_t)};
    cuda_launch(lane, copy_words, grid_over(copy.count), copy);
}

void cuda_fill(Lane *lane, const Tensor *tensor, const void *element) {
    Fill fill = {static_cast<char *>(tensor->data), tensor_bytes(tensor), 0};
    if (fill.bytes == 0) return;
    const size_t size = datatype_size(tensor->datatype);
    for (size_t offset = 0; offset < sizeof fill.pattern; offset += size)
        memcpy(reinterpret_cast<char *>(&fill.pattern) + offset, element, size);
    cuda_launch(lane, fill_packs, {divide_up(fill.packs(), FILL_PACKS * BLOCK)}, fill);
}
