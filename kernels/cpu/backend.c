#include "kernels/cpu/attention.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/fusion.h"
#include "kernels/cpu/images.h"
#include "kernels/cpu/limits.h"
#include "kernels/cpu/rows.h"

#include "kernels/host_pool.h"
#include "protocol/name.h"

#include <gnu/libc-version.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#endif

enum { HUGE_PAGE = 2 << 20 };

#define TARGET_NAME(unused, target) #target,
static const char *const target_names[] = {CPU_TARGETS(TARGET_NAME, )};

static int best_target(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? 2 : 1;
#else
    return 0;
#endif
}

static Status choose_target(const char *name, int *target) {
    *target = best_target();
    if (!name) return STATUS_OK;
    NameList usable = {0};
    for (; *target >= 0; --*target) {
        if (strcmp(name, target_names[*target]) == 0) return STATUS_OK;
        name_list_add(&usable, target_names[*target]);
    }
    return fail(STATUS_UNAVAILABLE, "this processor cannot run \"%.32s\"; it can run: %s", name,
                usable.text);
}

static void close_backend(Backend *backend) {
    workers_stop(((CpuBackend *)backend)->workers);
    free(backend);
}

static bool has_failed(Backend *backend) {
    (void)backend;
    return false;
}

// Before 2.38, glibc's memalign leaves crumbs around a block, and the next of that size no longer
// fits where it was. So this aligns by itself, and keeps malloc's address just below the data.
static Status allocate(Backend *backend, size_t bytes, void **memory) {
    (void)backend;
    const bool large = bytes >= LARGEST_POOLED;
    const size_t alignment = large ? HUGE_PAGE : DEVICE_ALIGNMENT;
    char *block = bytes < SIZE_MAX / 2 ? host_pool_take(bytes + alignment) : NULL;
    if (!block) return fail(STATUS_OUT_OF_MEMORY, "the host has no room for %zu more bytes", bytes);
    const size_t lead = alignment - (uintptr_t)block % alignment;
    *memory = block + lead;
    ((void **)*memory)[-1] = block;
    ASAN_POISON_MEMORY_REGION(block + lead + bytes, alignment - lead);
    // These come fresh from the kernel each time, and faulting them in is most of their cost.
    if (large) madvise(*memory, bytes, MADV_HUGEPAGE);
    return STATUS_OK;
}

static void release(Backend *backend, void *memory) {
    (void)backend;
    if (memory) host_pool_give(((void **)memory)[-1]);
}

static void trim(Backend *backend) {
    backend_note_unmapping(backend);
    host_pool_trim();
    backend_note_unmapping(backend);
}

static Status open_lane(Backend *backend, LaneKind kind, Lane **lane) {
    CpuLane *own = malloc(sizeof *own);
    char *staging = aligned_alloc(DEVICE_ALIGNMENT, LANE_STAGING_BYTES);
    if (!own || !staging) {
        free(own);
        free(staging);
        return fail_out_of_host_memory();
    }
    *own = (CpuLane){
        {.backend = backend, .staging = staging, .fault = NO_FAULT}, NO_FAULT, kind == LANE_URGENT};
    *lane = &own->base;
    return STATUS_OK;
}

static void close_lane(Lane *lane) {
    free(lane->staging);
    free(lane);
}

static Status finish(Lane *lane) {
    lane->fault = atomic_exchange(&((CpuLane *)lane)->fault, NO_FAULT);
    const Status status = ((CpuLane *)lane)->status;
    ((CpuLane *)lane)->status = STATUS_OK;
    return status;
}

void cpu_record_fault(Lane *lane, uint64_t word) {
    _Atomic uint64_t *fault = &((CpuLane *)lane)->fault;
    uint64_t first = atomic_load(fault);
    while (word < first && !atomic_compare_exchange_weak(fault, &first, word)) {
    }
}

bool cpu_has_fault(Lane *lane) {
    return atomic_load(&((CpuLane *)lane)->fault) != NO_FAULT;
}

typedef struct {
    char *to;
    const char *from;
    size_t pattern_bytes; // 0: a plain copy
    Split split;
} Copy;

static void copy_task(void *context, size_t task) {
    const Copy *copy = context;
    const size_t start = task_start(&copy->split, task);
    const size_t bytes = task_end(&copy->split, task) - start;
    char *to = copy->to + start;
    if (copy->pattern_bytes == 0) {
        memcpy(to, copy->from + start, bytes);
        return;
    }
    memcpy(to, copy->from, copy->pattern_bytes);
    for (size_t done = copy->pattern_bytes; done < bytes; done *= 2)
        memcpy(to + done, to, min_size(done, bytes - done));
}

static void copy(Lane *lane, void *to, const void *from, size_t bytes) {
    Copy job = {to, from, 0, split_work(bytes, 1 << 20, MAX_TASKS)};
    cpu_run(lane, copy_task, &job, &job.split);
}

static void stamp(Lane *lane, int64_t *nanoseconds) {
    (void)lane;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *nanoseconds = now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void fill(Lane *lane, const Tensor *tensor, const void *element) {
    Copy job = {tensor->data, element, datatype_size(tensor->datatype),
                split_work(tensor_bytes(tensor), 1 << 20, MAX_TASKS)};
    cpu_run(lane, copy_task, &job, &job.split);
}

static void map(Lane *lane, const Map *map) {
    CPU_PASS(MapLoop, cpu_map, lane, map->datatype)(lane, map);
}

static size_t channel_sum_scratch(Axis channels, Datatype datatype) {
    (void)datatype;
    return split_channel_sum(channels).tasks * channels.length * sizeof(double);
}

static const Backend functions = {
    .name = "cpu",
    .is_host = true,
    .close = close_backend,
    .has_failed = has_failed,
    .libraries = cpu_libraries,
    .allocate = allocate,
    .release = release,
    .trim = trim,
    .open_lane = open_lane,
    .close_lane = close_lane,
    .finish = finish,
    .copy = copy,
    .fill = fill,
    .stamp = stamp,
    .map = map,
    .channel_sum_scratch = channel_sum_scratch,
    .sum_axis = cpu_sum_axis,
    .digitize = cpu_digitize,
    .softmax = cpu_softmax,
    .class_loss = cpu_class_loss,
    .advantages = cpu_advantages,
    .quantiles_scratch = cpu_quantiles_scratch,
    .quantiles = cpu_quantiles,
    .tasks = cpu_tasks,
    .elementwise = cpu_elementwise,
    .lines = cpu_lines,
    .draws = cpu_draws,
    .fusion_scratch = cpu_fusion_scratch,
    .fusion = cpu_fusion,
    .prepare_product = cpu_prepare_product,
    .product = cpu_product,
    .prepare_convolution = cpu_prepare_convolution,
    .convolution = cpu_convolution,
    .pooling = cpu_pooling,
    .can_attend = cpu_can_attend,
    .attention = cpu_attention,
    .update = cpu_update,
    .record = cpu_record,
    .replay = cpu_replay,
    .forget = cpu_forget,
};

void cpu_evaluate(Work work) {
    CpuBackend portable = {functions};
    CpuLane lane = {{.backend = &portable.base, .fault = NO_FAULT}, NO_FAULT};
    work.queue(&lane.base, work.context);
}

Status cpu_backend_open(const CpuOptions *options, Backend **backend) {
    CpuBackend opened = {.base = functions};
    TRY(choose_target(options->instructions, &opened.target));
    const unsigned threads = options->threads ? options->threads : usable_cores("");
    opened.base.processors = threads;
    opened.base.memory_bytes = usable_memory("");
    snprintf(opened.base.description, sizeof opened.base.description, "%s, %u threads",
             target_names[opened.target], threads);
    snprintf(opened.base.kind, sizeof opened.base.kind, "the CPU (%s, glibc %s)",
             target_names[opened.target], gnu_get_libc_version());
    // OpenBLAS reads this when it is loaded. There are no other threads yet.
    setenv("OPENBLAS_NUM_THREADS", "1", 1); // NOLINT(concurrency-mt-unsafe)

    TRY(workers_start(threads, &opened.workers));
    CpuBackend *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        workers_stop(opened.workers);
        return fail_out_of_host_memory();
    }
    *cpu = opened;
    *backend = &cpu->base;
    return STATUS_OK;
}
