// What a device can do, as a struct of functions.
//
// Work is queued on a lane, which one thread uses at a time, and is complete after finish().
// Queuing never allocates or waits, and returns nothing: finish() reports the first failure.
// Memory is usable from any lane once allocated, and is released only when no work on it is queued.
#pragma once

#include "kernels/digitize.h"
#include "kernels/draws.h"
#include "kernels/elementwise.h"
#include "kernels/fault.h"
#include "kernels/lines.h"
#include "kernels/map.h"
#include "kernels/narrowings.h"
#include "kernels/product.h"
#include "kernels/row_sums.h"
#include "kernels/rows.h"
#include "kernels/sharing.h"
#include "kernels/tasks.h"
#include "kernels/update.h"

enum {
    DEVICE_ALIGNMENT = 256,
    LANE_STAGING_BYTES = 1 << 20,
};

typedef enum {
    LANE_COMPUTE,
    LANE_URGENT,   // its work goes ahead of the former's
    LANE_TRANSFER, // copies only
} LaneKind;

// How long work is paused or stopped. Only the lane's own thread calls these.
typedef struct {
    bool (*is_due)(void *context); // quick
    // Once it is due: returns when the work may go on, or fails if it must not.
    Status (*attend)(void *context);
    void *context;
} Interrupter;

struct Lane {
    Backend *backend;
    char *staging;     // host memory that kernels can address and that copies at full speed
    unsigned number;   // in its pool
    unsigned position; // where the caller is in its work; it is recorded with a fault
    uint64_t fault;    // set by finish(): NO_FAULT, or the first since the last finish()
    // May be NULL. The CPU asks it within a kernel, and finish() reports a stop.
    const Interrupter *interrupter;
};

// The whole device's, other processes included. NaN: not known.
typedef struct {
    double utilization; // from 0 to 1
    double memory_used_bytes;
    double power_watts;
    double temperature_celsius;
} DeviceFigures;

// Calls that queue work on a lane. They hold no update, and depend on nothing that can change.
typedef struct {
    void (*queue)(Lane *lane, void *context);
    void *context;
} Work;

// Work that can be queued again as it was: on the same lane, with the same addresses.
typedef struct {
    size_t bytes; // of host memory
} Recording;

// Lets some of a recording's work run beside what follows it.
typedef enum {
    BRANCH_BEGIN,
    BRANCH_END,  // what comes next does not wait for the work since the beginning
    BRANCH_JOIN, // until now
} Branching;

typedef struct Attention Attention;
typedef struct Convolution Convolution;
typedef struct Pooling Pooling;
typedef struct Fusion Fusion;
typedef struct FusionCall FusionCall;
typedef struct Compiler Compiler;

// Which plans are optimised.
typedef enum { FUSE_LARGE, FUSE_ALWAYS, FUSE_NEVER } FusionPolicy;

struct Backend {
    char name[16]; // "cpu" or "cuda:N"
    char description[320];
    char kind[320]; // all about the device that the bits of a result may depend on
    size_t memory_bytes;
    unsigned processors;    // threads, or multiprocessors
    bool is_host;           // the host can address its memory
    int device_id;          // CUDA's number for it
    const Sharing *sharing; // NULL if is_host
    Compiler *compiler;     // of fusions; NULL if is_host
    FusionPolicy fusion_policy;
    uint64_t unmappings;

    void (*close)(Backend *backend);
    // Whether the device is lost to this process.
    bool (*has_failed)(Backend *backend);
    // The same of the libraries that products use: empty unless they are loaded, or `loads`.
    const char *(*libraries)(Backend *backend, bool loads);
    const char *(*convolution_library)(Backend *backend, bool loads); // likewise; NULL if is_host
    DeviceFigures (*read_figures)(Backend *backend);                  // NULL if is_host

    // The memory holds what its last owner left.
    Status (*allocate)(Backend *backend, size_t bytes, void **memory);
    void (*release)(Backend *backend, void *memory);
    // Hands pooled memory that is not in use back to the system.
    void (*trim)(Backend *backend);

    Status (*open_lane)(Backend *backend, LaneKind kind, Lane **lane);
    void (*close_lane)(Lane *lane);
    Status (*finish)(Lane *lane);

    // Either side may be host memory.
    void (*copy)(Lane *lane, void *to, const void *from, size_t bytes);
    void (*fill)(Lane *lane, const Tensor *tensor, const void *element);
    // Writes the device's clock when the work before it is done, to the lane's staging or to device
    // memory. Only the differences between stamps mean anything.
    void (*stamp)(Lane *lane, int64_t *nanoseconds);

    void (*map)(Lane *lane, const Map *map);
    size_t (*channel_sum_scratch)(Axis channels, Datatype datatype);
    // to[outer, inner] = the sum of from[outer, length, inner] over length, over `divisor`.
    void (*sum_axis)(Lane *lane, const Tensor *from, Axis axis, const Tensor *to, double divisor);
    void (*digitize)(Lane *lane, const Digitize *digitize);
    void (*softmax)(Lane *lane, const Softmax *softmax);
    void (*class_loss)(Lane *lane, const ClassLoss *loss);
    void (*advantages)(Lane *lane, const Advantages *advantages);
    size_t (*quantiles_scratch)(size_t count, Datatype datatype);
    void (*quantiles)(Lane *lane, const Quantiles *quantiles);
    void (*tasks)(Lane *lane, const Tasks *tasks);
    // These three are NULL if is_host, where tasks do the same work as well.
    void (*narrow)(Lane *lane, const Narrowings *narrowings);
    size_t (*row_sums_scratch)(size_t rows, size_t width);
    void (*row_sums)(Lane *lane, const RowSums *sums);
    void (*elementwise)(Lane *lane, const Elementwise *work);
    void (*lines)(Lane *lane, const Lines *lines);
    void (*draws)(Lane *lane, const Draws *draws);
    size_t (*fusion_scratch)(const Backend *backend, const Fusion *fusion);
    void (*fusion)(Lane *lane, const FusionCall *call);
    // Loads the BLAS library on first use, and raises `*scratch_bytes` to what the product needs.
    Status (*prepare_product)(const Backend *backend, const Product *product,
                              size_t *scratch_bytes);
    void (*product)(Lane *lane, const Product *product);
    // These are prepared likewise.
    Status (*prepare_convolution)(const Backend *backend, const Convolution *convolution,
                                  size_t *scratch_bytes);
    void (*convolution)(Lane *lane, const Convolution *convolution);
    void (*pooling)(Lane *lane, const Pooling *pooling);
    // Whether it has a kernel for that type and those sizes.
    bool (*can_attend)(const Backend *backend, const Attention *attention);
    void (*attention)(Lane *lane, const Attention *attention);
    // Does nothing if the lane has a fault. Uses the lower half of the lane's staging.
    void (*update)(Lane *lane, const Update *update);
    // Waits for the work before the writes of an update that `signals_checks`. True if it had no
    // fault or error. False also if that is not known soon. NULL if is_host.
    bool (*passes_checks)(Lane *lane);

    // Runs none of the work. NULL if it cannot be recorded, which is no error.
    Recording *(*record)(Lane *lane, Work work);
    // One branch at a time, which uses none of the lane's own memory. Outside a recording it does
    // nothing. NULL if is_host.
    void (*branch)(Lane *lane, Branching branching);
    void (*replay)(Lane *lane, const Recording *recording);
    void (*forget)(Backend *backend, Recording *recording);
};

// An address that is unmapped may come back as other memory, which an older recording would miss.
// A back end calls the first before and after it unmaps any.
static inline void backend_note_unmapping(Backend *backend) {
    __atomic_fetch_add(&backend->unmappings, 1, __ATOMIC_SEQ_CST);
}

static inline uint64_t backend_unmappings(const Backend *backend) {
    return __atomic_load_n(&backend->unmappings, __ATOMIC_SEQ_CST);
}

typedef struct {
    const char *instructions; // "avx512", "avx2", "portable", or NULL for the best that runs here
    unsigned threads;         // 0: one for each core that the process may use
} CpuOptions;

Status cpu_backend_open(const CpuOptions *options, Backend **backend);
// Runs work on a few elements at once, on this thread, and the same on every machine.
void cpu_evaluate(Work work);
// STATUS_NOT_FOUND says that this process has no GPU. Any other failure is of one that it has.
Status cuda_backend_open(int device, Backend **backend);

// Each is 1000 * major + 10 * minor, or 0 if there is none.
typedef struct {
    int build;
    int driver; // the latest that it runs
} CudaVersions;

CudaVersions cuda_versions(void);
