// The CPU's recordings: the calls that some work made of the back end, with their arguments. Making
// them again skips all that led to them, as a CUDA graph does.
#include "kernels/cpu/cpu.h"

#include "kernels/attention.h"
#include "kernels/convolution.h"
#include "kernels/fusion.h"
#include "kernels/pooling.h"
#include "protocol/text.h"

#include <stdlib.h>

typedef void Replayer(Lane *lane, const void *arguments);

// Its arguments follow it.
typedef struct {
    Replayer *replay;
    unsigned position;
    unsigned argument_bytes;
} Entry;

typedef struct {
    Recording base;
    Text entries;
} CpuRecording;

// A lane that only takes notes.
typedef struct {
    Lane base;
    Text entries;
} Recorder;

static void note(Lane *lane, Replayer *replay, const void *arguments, size_t bytes) {
    Text *entries = &((Recorder *)lane)->entries;
    const Entry entry = {replay, lane->position, (unsigned)bytes};
    text_append(entries, &entry, sizeof entry);
    text_append(entries, arguments, bytes);
}

#define WORK_IN_ONE_STRUCT(X)                                                                      \
    X(map, Map)                                                                                    \
    X(digitize, Digitize)                                                                          \
    X(softmax, Softmax)                                                                            \
    X(class_loss, ClassLoss)                                                                       \
    X(advantages, Advantages)                                                                      \
    X(quantiles, Quantiles)                                                                        \
    X(tasks, Tasks)                                                                                \
    X(elementwise, Elementwise)                                                                    \
    X(lines, Lines)                                                                                \
    X(draws, Draws)                                                                                \
    X(attention, Attention)                                                                        \
    X(fusion, FusionCall)                                                                          \
    X(convolution, Convolution)                                                                    \
    X(pooling, Pooling)                                                                            \
    X(product, Product)

#define DEFINE(name, Type)                                                                         \
    static void replay_##name(Lane *lane, const void *arguments) {                                 \
        lane->backend->name(lane, arguments);                                                      \
    }                                                                                              \
    static void note_##name(Lane *lane, const Type *arguments) {                                   \
        note(lane, replay_##name, arguments, sizeof *arguments);                                   \
    }
WORK_IN_ONE_STRUCT(DEFINE)

typedef struct {
    void *to;
    const void *from;
    size_t bytes;
} CopyArguments;

static void replay_copy(Lane *lane, const void *arguments) {
    const CopyArguments *copy = arguments;
    lane->backend->copy(lane, copy->to, copy->from, copy->bytes);
}

static void note_copy(Lane *lane, void *to, const void *from, size_t bytes) {
    note(lane, replay_copy, &(CopyArguments){to, from, bytes}, sizeof(CopyArguments));
}

typedef struct {
    Tensor tensor;
    uint64_t element;
} FillArguments;

static void replay_fill(Lane *lane, const void *arguments) {
    const FillArguments *fill = arguments;
    lane->backend->fill(lane, &fill->tensor, &fill->element);
}

static void note_fill(Lane *lane, const Tensor *tensor, const void *element) {
    FillArguments fill = {*tensor};
    memcpy(&fill.element, element, datatype_size(tensor->datatype));
    note(lane, replay_fill, &fill, sizeof fill);
}

static void replay_stamp(Lane *lane, const void *arguments) {
    lane->backend->stamp(lane, *(int64_t *const *)arguments);
}

static void note_stamp(Lane *lane, int64_t *nanoseconds) {
    note(lane, replay_stamp, (const void *)&nanoseconds, sizeof nanoseconds);
}

typedef struct {
    Tensor from;
    Axis axis;
    Tensor to;
    double divisor;
} SumArguments;

static void replay_sum_axis(Lane *lane, const void *arguments) {
    const SumArguments *sum = arguments;
    lane->backend->sum_axis(lane, &sum->from, sum->axis, &sum->to, sum->divisor);
}

static void note_sum_axis(Lane *lane, const Tensor *from, Axis axis, const Tensor *to,
                          double divisor) {
    note(lane, replay_sum_axis, &(SumArguments){*from, axis, *to, divisor}, sizeof(SumArguments));
}

// Work that is left out here has no function to call, so it cannot go unrecorded in silence.
#define ASSIGN(name, Type) .name = note_##name,
static Backend note_taker = {.is_host = true,
                             .copy = note_copy,
                             .fill = note_fill,
                             .stamp = note_stamp,
                             .sum_axis = note_sum_axis,
                             WORK_IN_ONE_STRUCT(ASSIGN)};

Recording *cpu_record(Lane *lane, Work work) {
    Recorder recorder = {{.backend = &note_taker, .staging = lane->staging}};
    work.queue(&recorder.base, work.context);
    CpuRecording *recording = recorder.entries.failed ? NULL : malloc(sizeof *recording);
    if (!recording) {
        text_free(&recorder.entries);
        return NULL;
    }
    *recording = (CpuRecording){{sizeof *recording + recorder.entries.size}, recorder.entries};
    return &recording->base;
}

void cpu_replay(Lane *lane, const Recording *recording) {
    const Text *entries = &((const CpuRecording *)recording)->entries;
    for (size_t offset = 0; offset < entries->size;) {
        const Entry *entry = (const Entry *)(entries->data + offset);
        lane->position = entry->position;
        entry->replay(lane, entry + 1);
        offset += sizeof *entry + entry->argument_bytes;
    }
}

void cpu_forget(Backend *backend, Recording *recording) {
    (void)backend;
    text_free(&((CpuRecording *)recording)->entries);
    free(recording);
}
