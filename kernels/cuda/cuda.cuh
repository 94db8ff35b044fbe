// The CUDA back end's own types, and the one way that it launches a kernel.
//
// The files in loops/ are compiled for each precision. A grid whose size affects a result follows
// from shapes and types alone.
#pragma once

extern "C" {
#include "kernels/backend.h"
}

#include <cuda_runtime.h>
#include <initializer_list>

#define DEVICE static __device__ __forceinline__ __attribute__((unused))
#define DEVICE_MEMBER __device__ __forceinline__

constexpr unsigned WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr unsigned BLOCK = 256;
constexpr size_t MAX_GRID = INT32_MAX;
constexpr unsigned EARLY_GRID = 256; // a larger one would share the card with blocks that only wait
constexpr size_t DEFAULT_SHARED_BYTES = 48 << 10;
constexpr size_t MAX_STATIC_SHARED_BYTES = 4 << 10;
constexpr size_t MAX_PARTIAL_SUMS = 1 << 16;

// cuStreamWriteValue32, which the runtime does not wrap.
using WriteValue = int(cudaStream_t stream, volatile void *address, uint32_t value, unsigned flags);

struct CudaBackend {
    Backend base;
    unsigned multiprocessors;
    size_t shared_bytes;   // the most that a launch can ask for
    bool has_async_copies; // and the tensor cores that came with them
    bool has_clusters;
    bool has_convolution_tiles;
    bool overlaps_launches;
    cudaMemPool_t pool;
    cudaStream_t pool_stream; // orders allocations, and never has work
    WriteValue *write_value;
    bool failed; // atomic
};

// A lane's device memory. Kernels on one stream run in turn, so they can all use it.
struct LaneMemory {
    unsigned long long fault;
    unsigned blocks_done; // zero between kernels
    double gradient_factor;
    double partial_sums[MAX_PARTIAL_SUMS];
};

// Host memory that the device writes, so that finish() learns what happened without a call.
struct LaneSignals {
    volatile uint32_t reached; // the latest signal that the stream has come to
    volatile uint32_t has_fault;
};

struct CudaLane {
    Lane base;
    cudaStream_t stream;
    cudaEvent_t event;
    LaneMemory *memory; // NULL for a transfer lane
    LaneSignals *signals;
    uint32_t last_signal;
    bool has_check_signal;   // the last one follows an update's checks
    size_t staged_bytes;     // of tables that queued work has yet to read
    void *cudnn_handle;      // NULL until it needs one
    struct Capture *capture; // NULL unless it is recording
    cudaError_t error;       // the first since the last finish()
};

static inline CudaLane *cuda_lane(Lane *lane) {
    return reinterpret_cast<CudaLane *>(lane);
}

static inline CudaBackend *cuda_of(Backend *backend) {
    return reinterpret_cast<CudaBackend *>(backend);
}

// Makes the back end's device the calling thread's.
CudaBackend *cuda_enter(Backend *backend);
// The lane's stream, for a call on this thread whose result goes to cuda_note().
cudaStream_t cuda_stream(Lane *lane);
void cuda_note(Lane *lane, cudaError_t error);
// `action` completes "cannot ...". Notices when the error has cost us the device.
Status cuda_status(Backend *backend, cudaError_t error, const char *action);

struct Grid {
    size_t blocks;
    unsigned threads = BLOCK;
    size_t shared_bytes = 0;
    unsigned cluster = 1;
};

// A kernel may start before the one before it has ended, so each begins with this. It lets the next
// one start in turn, which hides most of the time between two short kernels.
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (gridDim.x <= EARLY_GRID) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The same, after work that depends on none of their results.
template <typename Work>
DEVICE void await_earlier_kernels(Work meanwhile) {
    meanwhile();
    await_earlier_kernels();
}

// Every kernel takes one struct. A grid of no blocks does nothing.
void cuda_launch_untyped(Lane *lane, const void *kernel, Grid grid, const void *arguments);

template <typename Arguments>
void cuda_launch(Lane *lane, void (*kernel)(Arguments), Grid grid, const Arguments &arguments) {
    cuda_launch_untyped(lane, reinterpret_cast<const void *>(kernel), grid, &arguments);
}

// For a kernel that strides over `count` items and whose result does not depend on its grid.
static inline Grid grid_over(size_t count) {
    return {min_size(divide_up(count, BLOCK), 1 << 16)};
}

#define FOR_GRID(index, count)                                                                     \
    for (size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x; index < (count);            \
         index += size_t{gridDim.x} * blockDim.x)

static inline size_t power_of_two_from(size_t least) {
    size_t power = 1;
    while (power < least) power *= 2;
    return power;
}

// How a kernel reports an error in the data.
struct Faults {
    unsigned long long *word;
    volatile uint32_t *signal;
    unsigned position;

    DEVICE_MEMBER void record(uint64_t fault) const {
        atomicMin(word, fault);
        *signal = 1;
    }

    DEVICE_MEMBER void record(size_t index, FaultKind kind) const {
        record(fault_word(position, index, kind));
    }

    // Whether an earlier kernel recorded one.
    DEVICE_MEMBER bool any() const {
        return *word != NO_FAULT;
    }
};

static inline Faults faults_of(Lane *lane) {
    return {&cuda_lane(lane)->memory->fault, &cuda_lane(lane)->signals->has_fault, lane->position};
}

Status cuda_open_lane(Backend *backend, LaneKind kind, Lane **lane);
void cuda_close_lane(Lane *lane);
Status cuda_finish(Lane *lane);
void cuda_signal_checks(Lane *lane);
bool cuda_passes_checks(Lane *lane);
Recording *cuda_record(Lane *lane, Work work);
void cuda_branch(Lane *lane, Branching branching);
void cuda_replay(Lane *lane, const Recording *recording);
void cuda_forget(Backend *backend, Recording *recording);

Status cuda_open_pool(CudaBackend *cuda);
Status cuda_allocate(Backend *backend, size_t bytes, void **memory);
void cuda_release(Backend *backend, void *memory);
void cuda_trim(Backend *backend);
void cuda_copy(Lane *lane, void *to, const void *from, size_t bytes);
void cuda_fill(Lane *lane, const Tensor *tensor, const void *element);
void cuda_stamp(Lane *lane, int64_t *nanoseconds);

struct Table {
    const void *data;
    size_t bytes; // a multiple of 8
};

// Lays host tables end to end in device memory. The caller may reuse them at once.
void cuda_copy_tables(Lane *lane, void *to, std::initializer_list<Table> tables);

extern const Sharing cuda_sharing;
// The driver's function of that name, or NULL.
void *cuda_driver_function(const char *name);
DeviceFigures cuda_read_figures(Backend *backend);

void cuda_map(Lane *lane, const Map *map);
size_t cuda_channel_sum_scratch(Axis channels, Datatype datatype);
void cuda_sum_axis(Lane *lane, const Tensor *from, Axis axis, const Tensor *to, double divisor);
void cuda_digitize(Lane *lane, const Digitize *digitize);
void cuda_softmax(Lane *lane, const Softmax *softmax);
void cuda_class_loss(Lane *lane, const ClassLoss *loss);
void cuda_advantages(Lane *lane, const Advantages *advantages);
size_t cuda_quantiles_scratch(size_t count, Datatype datatype);
void cuda_quantiles(Lane *lane, const Quantiles *quantiles);
void cuda_tasks(Lane *lane, const Tasks *tasks);
// False, with nothing queued, unless they widen or narrow whole packs.
bool cuda_convert_packs(Lane *lane, const Tasks *tasks);
void cuda_narrow(Lane *lane, const Narrowings *narrowings);
size_t cuda_row_sums_scratch(size_t rows, size_t width);
void cuda_row_sums(Lane *lane, const RowSums *sums);
void cuda_elementwise(Lane *lane, const Elementwise *work);
// For ELEMENT_COPY. False if it is too large, and so is not queued.
bool cuda_copy_strided(Lane *lane, const Elementwise *given);
void cuda_lines(Lane *lane, const Lines *lines);
void cuda_draws(Lane *lane, const Draws *draws);
Status cuda_open_compiler(CudaBackend *cuda, int architecture);
size_t cuda_fusion_scratch(const Backend *backend, const Fusion *fusion);
void cuda_fusion(Lane *lane, const FusionCall *call);
const char *cuda_libraries(Backend *backend, bool loads);
Status cuda_prepare_product(const Backend *backend, const Product *product, size_t *scratch_bytes);
void cuda_product(Lane *lane, const Product *product);
void cuda_small_product(Lane *lane, const Product *product);
bool cuda_can_attend(const Backend *backend, const Attention *attention);
void cuda_attention(Lane *lane, const Attention *attention);
bool cuda_has_convolution_tiles();
const char *cuda_convolution_library(Backend *backend, bool loads);
Status cuda_prepare_convolution(const Backend *backend, const Convolution *convolution,
                                size_t *scratch_bytes);
void cuda_convolution(Lane *lane, const Convolution *convolution);
void cuda_close_cudnn(Lane *lane);
void cuda_pooling(Lane *lane, const Pooling *pooling);
void cuda_update(Lane *lane, const Update *update);
