// What bridge.py calls: one job at a time, on memory that the caller owns. A job is an op's call,
// an Adam update or a program, and is set up once and then run many times.
#include "daemon/durable/call_text.h"
#include "daemon/runtime/execute.h"

#include <limits.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BLOCKS = MAX_PORTS + FIRST_INPUT_BASE, MAX_BASES = FIRST_INPUT_BASE + 2 * MAX_PORTS };

static Backend *backend;
static Lane *lane;

static struct {
    Call call; // no op: the job is the program, or else the update
    Update update;
    Function *function;
    InputSpec inputs[MAX_PORTS];
    Output outputs[MAX_PORTS];
    size_t output_count;
    Plan *plan;
    char *bases[MAX_BASES];
    Tensor first_output;
    const Tensor *first_result;
    size_t bytes_written;
    void *blocks[MAX_BLOCKS];
    size_t block_count;
} job;

// NULL past the last op.
const char *bridge_op_name(size_t index) {
    return index < op_count() ? op_at(index)->name : NULL;
}

bool bridge_op_is_loss(size_t index) {
    return op_at(index)->is_loss;
}

// Bit i: input i has a gradient.
unsigned bridge_op_gradients(size_t index) {
    unsigned mask = 0;
    for (int i = 0; i < MAX_INPUTS; i++)
        if (op_at(index)->inputs[i].gradient) mask |= 1U << i;
    return mask;
}

// A negative `gpu` stands for the CPU.
Status bridge_open(int gpu, unsigned threads) {
    TRY(gpu < 0 ? cpu_backend_open(&(CpuOptions){.threads = threads}, &backend)
                : cuda_backend_open(gpu, &backend));
    // A job reuses its outputs, so let PyTorch reuse its own, without faulting them in each time.
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    return backend->open_lane(backend, LANE_COMPUTE, &lane);
}

const char *bridge_device(void) {
    return backend->description;
}

void bridge_end_job(void) {
    while (job.block_count > 0) backend->release(backend, job.blocks[--job.block_count]);
    update_free(&job.update);
    plan_destroy(job.plan);
    function_destroy(job.function);
    memset(&job, 0, sizeof job);
}

static Status allocate(size_t bytes, void **memory) {
    TRY(backend->allocate(backend, max_size(bytes, 1), memory));
    job.blocks[job.block_count++] = *memory;
    return STATUS_OK;
}

void bridge_begin_call(size_t op, bool backward) {
    job.call = op_call(op_at(op), backend);
    job.call.backward = backward;
    job.call.wanted = bridge_op_gradients(op);
}

// A negative `input` stands for the upstream gradient.
Status bridge_set_input(int input, void *data, const char *datatype, const char *shape) {
    Tensor *tensor = input < 0 ? &job.call.upstream[0] : &job.call.inputs[input];
    tensor->data = data;
    TRY(datatype_parse(datatype, &tensor->datatype));
    return shape_parse(shape, &tensor->shape);
}

Status bridge_set_parameter(const char *name, double value) {
    for (int i = 0; job.call.op->parameters[i].name; i++) {
        if (strcmp(job.call.op->parameters[i].name, name) != 0) continue;
        job.call.parameters[i] = value;
        return STATUS_OK;
    }
    return fail(STATUS_BAD_PARAMETER, "there is no parameter \"%s\"", name);
}

static Status allocate_results(Tensor *tensors, size_t count) {
    for (size_t i = count; i-- > 0;) {
        if (!tensor_is_present(&tensors[i])) continue;
        TRY(allocate(tensor_bytes(&tensors[i]), &tensors[i].data));
        job.bytes_written += tensor_bytes(&tensors[i]);
        job.first_result = &tensors[i];
    }
    return STATUS_OK;
}

Status bridge_plan_call(void) {
    Call *call = &job.call;
    TRY(op_infer(call));
    TRY(op_prepare(call));
    if (!call->backward || call->op->is_loss) TRY(allocate_results(call->outputs, MAX_OUTPUTS));
    TRY(allocate_results(call->gradients, MAX_INPUTS));
    return allocate(call->scratch_bytes, &call->scratch);
}

Status bridge_begin_program(const char *steps) {
    return source_read(steps, (NetworkFinder){0}, &job.function);
}

Status bridge_feed(const char *name, void *data, const char *datatype, const char *shape) {
    size_t index = 0;
    if (!names_get(&job.function->inputs, name, &index) || index >= MAX_PORTS)
        return fail(STATUS_BAD_NAME, "there is no input \"%s\"", name);
    job.bases[FIRST_INPUT_BASE + index] = data;
    job.inputs[index] = (InputSpec){"input", .same_as = index};
    TRY(datatype_parse(datatype, &job.inputs[index].type.datatype));
    return shape_parse(shape, &job.inputs[index].type.shape);
}

Status bridge_keep(const char *name) {
    size_t value = 0;
    if (!names_get(&job.function->outputs, name, &value) || job.output_count == MAX_PORTS)
        return fail(STATUS_BAD_NAME, "there is no output \"%s\"", name);
    job.outputs[job.output_count++] = (Output){(ValueId)value, KEPT_AS_TENSOR};
    return STATUS_OK;
}

Status bridge_plan_program(void) {
    const Graph *graph = &job.function->graph;
    TRY(plan_create(
        &(PlanRequest){graph, 1, job.inputs, graph->input_count, job.outputs, job.output_count},
        backend, &job.plan));
    TRY(plan_load_literals(job.plan));
    TRY(kernel_set_make_ready(&job.plan->kernels));
    const Layout *layout = &job.plan->layout;
    TRY(allocate(layout->arena_bytes, (void **)&job.bases[BASE_ARENA]));
    for (size_t i = 0; i < layout->buffer_count; i++) {
        TRY(allocate(layout->buffer_sizes[i], (void **)&job.bases[layout->first_buffer_base + i]));
        job.bytes_written += layout->buffer_sizes[i];
    }
    job.first_output = plan_output(job.plan, job.bases, 0);
    job.first_result = &job.first_output;
    return STATUS_OK;
}

size_t bridge_bytes_written(void) {
    return job.bytes_written;
}

// The first gradient of a backward call, and otherwise the first output.
Status bridge_read_result(void *to, size_t bytes) {
    if (bytes != tensor_bytes(job.first_result))
        return fail(STATUS_SHAPE_MISMATCH, "the result has %zu bytes, not %zu",
                    tensor_bytes(job.first_result), bytes);
    backend->copy(lane, to, job.first_result->data, bytes);
    return backend->finish(lane);
}

// Each array holds `tensors` tensors of `length` elements.
Status bridge_plan_adam(float *parameters, const float *gradients, float *m, float *v,
                        size_t tensors, size_t length, bool check_finite) {
    static const UpdateSettings settings = {.lr = 1e-3, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8};
    TRY(update_init(&job.update, tensors));
    for (size_t first = 0; first < tensors * length; first += length) {
        const UpdateTensor tensor = {.parameter = parameters + first,
                                     .gradient = gradients + first,
                                     .state = {m + first, v + first},
                                     .count = length,
                                     .datatype = DATATYPE_FP32,
                                     .gradient_datatype = DATATYPE_FP32};
        update_add(&job.update, tensor, &settings, 0);
    }
    job.update.check_finite = check_finite;
    return allocate(update_scratch(&job.update), &job.update.scratch);
}

void bridge_queue(size_t times) {
    for (size_t i = 0; i < times; i++) {
        if (job.call.op)
            op_launch(lane, &job.call);
        else if (job.plan)
            plan_queue(job.plan, lane, job.bases);
        else
            backend->update(lane, &job.update);
    }
}

Status bridge_finish(void) {
    TRY(backend->finish(lane));
    return lane->fault == NO_FAULT ? STATUS_OK : fail(STATUS_BAD_DATA, "a kernel refused the data");
}
