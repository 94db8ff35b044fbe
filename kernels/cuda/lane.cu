// A lane is a stream, with its staging, its scratch and its fault word.
#include "kernels/cuda/cuda.cuh"

#include <atomic>
#include <chrono>
#include <cstdlib>

// Waking from a blocking wait takes longer than most requests do, and a third as long as a large
// optimizer step. So every thread spins briefly, and one at a time spins on.
constexpr std::chrono::microseconds SPIN_TIME{300};
constexpr std::chrono::microseconds LONG_SPIN_TIME{10000};
static std::atomic<bool> has_long_spinner;

cudaStream_t cuda_stream(Lane *lane) {
    cuda_enter(lane->backend);
    return cuda_lane(lane)->stream;
}

void cuda_note(Lane *lane, cudaError_t error) {
    if (cuda_lane(lane)->error == cudaSuccess) cuda_lane(lane)->error = error;
}

void cuda_launch_untyped(Lane *lane, const void *kernel, Grid grid, const void *arguments) {
    // What follows a failed launch would read memory that nothing wrote.
    if (grid.blocks == 0 || cuda_lane(lane)->error != cudaSuccess) return;
    if (grid.blocks > MAX_GRID) {
        cuda_note(lane, cudaErrorInvalidConfiguration);
        return;
    }
    if (grid.shared_bytes > DEFAULT_SHARED_BYTES - MAX_STATIC_SHARED_BYTES)
        cuda_note(lane,
                  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       static_cast<int>(cuda_enter(lane->backend)->shared_bytes)));
    cudaLaunchAttribute attributes[] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                        {cudaLaunchAttributeClusterDimension}};
    attributes[0].val.programmaticStreamSerializationAllowed =
        cuda_of(lane->backend)->overlaps_launches;
    attributes[1].val.clusterDim = {grid.cluster, 1, 1};
    const cudaLaunchConfig_t config = {static_cast<unsigned>(grid.blocks),
                                       grid.threads,
                                       grid.shared_bytes,
                                       cuda_stream(lane),
                                       attributes,
                                       grid.cluster > 1 ? 2U : 1U};
    void *list[] = {const_cast<void *>(arguments)};
    cuda_note(lane, cudaLaunchKernelExC(&config, kernel, list));
}

namespace {

struct Stamp {
    int64_t *nanoseconds;
};

} // namespace

static __global__ void read_clock(const Stamp stamp) {
    await_earlier_kernels();
    int64_t now = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    *stamp.nanoseconds = now;
}

void cuda_stamp(Lane *lane, int64_t *nanoseconds) {
    cuda_launch(lane, read_clock, {1, 1}, Stamp{nanoseconds});
}

static void clear_fault(Lane *lane) {
    CudaLane *own = cuda_lane(lane);
    own->signals->has_fault = 0;
    cuda_note(lane, cudaMemsetAsync(&own->memory->fault, 0xFF, sizeof(uint64_t), own->stream));
}

static void pause_briefly() {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static bool spin_until(const volatile uint32_t *word, uint32_t value,
                       std::chrono::microseconds limit) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    for (unsigned spins = 1; __atomic_load_n(word, __ATOMIC_ACQUIRE) != value; spins++) {
        if (spins % 64 == 0 && std::chrono::steady_clock::now() > deadline) return false;
        pause_briefly();
    }
    return true;
}

static bool queue_signal(CudaLane *lane) {
    WriteValue *write_value = cuda_of(lane->base.backend)->write_value;
    return write_value &&
           write_value(lane->stream, &lane->signals->reached, ++lane->last_signal, 0) == 0;
}

// Watches a word that the stream writes. Polling the driver would take a lock that launches need.
static bool reaches_signal_soon(const CudaLane *lane) {
    const volatile uint32_t *reached = &lane->signals->reached;
    if (spin_until(reached, lane->last_signal, SPIN_TIME)) return true;
    if (has_long_spinner.exchange(true)) return false;
    const bool has_reached = spin_until(reached, lane->last_signal, LONG_SPIN_TIME);
    has_long_spinner = false;
    return has_reached;
}

void cuda_signal_checks(Lane *lane) {
    cuda_enter(lane->backend);
    cuda_lane(lane)->has_check_signal = queue_signal(cuda_lane(lane));
}

bool cuda_passes_checks(Lane *lane) {
    const CudaLane *own = cuda_lane(lane);
    return own->has_check_signal && own->error == cudaSuccess && reaches_signal_soon(own) &&
           !own->signals->has_fault;
}

static void wait_for(Lane *lane) {
    CudaLane *own = cuda_lane(lane);
    own->has_check_signal = false;
    if (queue_signal(own) && reaches_signal_soon(own)) return;
    cuda_note(lane, cudaEventRecord(own->event, own->stream));
    cuda_note(lane, cudaEventSynchronize(own->event));
}

Status cuda_finish(Lane *lane) {
    CudaLane *own = cuda_lane(lane);
    cuda_enter(lane->backend);
    wait_for(lane);
    lane->fault = NO_FAULT;
    if (own->signals->has_fault) {
        cuda_copy(lane, &lane->fault, &own->memory->fault, sizeof lane->fault);
        clear_fault(lane);
        wait_for(lane);
    }
    const cudaError_t error = own->error;
    own->error = cudaSuccess;
    own->staged_bytes = 0;
    return cuda_status(lane->backend, error, "run the request");
}

static Status open_parts(CudaLane *own, LaneKind kind) {
    Lane *lane = &own->base;
    int usual = 0;
    int highest = 0;
    cuda_note(lane, cudaDeviceGetStreamPriorityRange(&usual, &highest));
    cuda_note(lane, cudaStreamCreateWithPriority(&own->stream, cudaStreamNonBlocking,
                                                 kind == LANE_URGENT ? highest : usual));
    cuda_note(lane, cudaEventCreateWithFlags(&own->event,
                                             cudaEventBlockingSync | cudaEventDisableTiming));
    cuda_note(lane, cudaHostAlloc(&lane->staging, LANE_STAGING_BYTES + sizeof(LaneSignals),
                                  cudaHostAllocMapped));
    TRY(cuda_status(lane->backend, own->error, "open a stream"));
    own->signals = reinterpret_cast<LaneSignals *>(lane->staging + LANE_STAGING_BYTES);
    own->signals->reached = 0;
    own->signals->has_fault = 0;
    if (kind == LANE_TRANSFER) return STATUS_OK;
    TRY(cuda_allocate(lane->backend, sizeof(LaneMemory), reinterpret_cast<void **>(&own->memory)));
    cuda_note(lane, cudaMemsetAsync(&own->memory->blocks_done, 0, sizeof(unsigned), own->stream));
    clear_fault(lane);
    return cuda_finish(lane);
}

Status cuda_open_lane(Backend *backend, LaneKind kind, Lane **lane) {
    cuda_enter(backend);
    auto *own = static_cast<CudaLane *>(calloc(1, sizeof(CudaLane)));
    if (!own) return fail_out_of_host_memory();
    own->base.backend = backend;
    own->base.fault = NO_FAULT;
    const Status status = open_parts(own, kind);
    if (status == STATUS_OK)
        *lane = &own->base;
    else
        cuda_close_lane(&own->base);
    return status;
}

void cuda_close_lane(Lane *lane) {
    CudaLane *own = cuda_lane(lane);
    if (cuda_stream(lane)) {
        cudaStreamSynchronize(own->stream);
        cuda_close_cudnn(lane);
        cudaStreamDestroy(own->stream);
    }
    if (own->event) cudaEventDestroy(own->event);
    cuda_release(lane->backend, own->memory);
    cudaFreeHost(lane->staging);
    free(own);
}
