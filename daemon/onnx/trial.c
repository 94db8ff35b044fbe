#include "daemon/onnx/trial.h"

#include "daemon/onnx/translate.h"

#include <stdlib.h>

// For a free first dimension, and for any other.
typedef struct {
    size_t batch;
    size_t length;
} Sample;

typedef struct {
    const char *name;
    InputDim dim;
} NamedDim;

typedef struct {
    Blueprint *blueprint;
    const OnnxFile *file;
    NamedDim *names; // of the inputs' free dimensions, sorted
    size_t name_count;
    bool has_free_dims;
    ValueType *types; // of the node's inputs, and then of its outputs
    ValueId *ports;
} Trial;

static int compare_names(const void *a, const void *b) {
    return strcmp(((const NamedDim *)a)->name, ((const NamedDim *)b)->name);
}

static int compare_dims(const void *first, const void *second) {
    const InputDim *a = &((const NamedDim *)first)->dim;
    const InputDim *b = &((const NamedDim *)second)->dim;
    const int order = compare_names(first, second);
    if (order != 0) return order;
    if (a->input != b->input) return a->input < b->input ? -1 : 1;
    return a->axis - b->axis;
}

// Each name is kept once, with the first dimension that has it.
static void list_names(Trial *trial, const Wiring *wiring) {
    size_t count = 0;
    for (size_t i = 0; i < wiring->input_count; i++) {
        const OnnxPort *port = wiring->inputs[i];
        for (int axis = 0; axis < port->shape.rank; axis++) {
            if (port->shape.dims[axis] != FREE_DIMENSION) continue;
            trial->has_free_dims = true;
            const char *name = port->dim_names[axis];
            if (name && *name) trial->names[count++] = (NamedDim){name, {i, axis}};
        }
    }
    qsort(trial->names, count, sizeof *trial->names, compare_dims);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || compare_names(&trial->names[i], &trial->names[trial->name_count - 1]) != 0)
            trial->names[trial->name_count++] = trial->names[i];
}

static InputDim dim_named(const Trial *trial, const char *name) {
    const NamedDim *found = name ? bsearch(&(NamedDim){name}, trial->names, trial->name_count,
                                           sizeof *trial->names, compare_names)
                                 : NULL;
    return found ? found->dim : (InputDim){SIZE_MAX};
}

static Status choose_lengths(const Trial *trial, const OnnxPort *port, Sample sample,
                             ValueType *type) {
    *type = (ValueType){port->datatype};
    for (int axis = 0; axis < port->shape.rank; axis++) {
        size_t length = port->shape.dims[axis];
        if (length == FREE_DIMENSION) {
            const InputDim first = dim_named(trial, port->dim_names[axis]);
            length =
                (first.input == SIZE_MAX ? axis : first.axis) == 0 ? sample.batch : sample.length;
        }
        TRY(shape_append(&type->shape, (int64_t)length));
    }
    return STATUS_OK;
}

static Status run_sample(const Trial *trial, const Wiring *wiring, Sample sample, Graph *graph) {
    const Network *network = &trial->blueprint->network;
    const size_t count = network->input_count + network->tensor_count;
    for (size_t i = 0; i < network->input_count; i++)
        TRY(choose_lengths(trial, wiring->inputs[i], sample, &trial->types[i]));
    for (size_t i = 0; i < network->tensor_count; i++)
        trial->types[network->input_count + i] = network->tensors[i].type;
    for (size_t i = 0; i < count + network->output_count; i++)
        TRY(graph_add_value(graph, "", &trial->ports[i]));
    const Node node = {network->op,          NULL, trial->ports, count, trial->ports + count,
                       network->output_count};
    TRY(translate(trial->blueprint, graph, &node, trial->types));
    for (size_t i = count; i < count + network->output_count; i++)
        trial->types[i] = *graph_type(graph, trial->ports[i]);
    return STATUS_OK;
}

static bool depends_on_lengths(Status status) {
    return status == STATUS_SHAPE_MISMATCH || status == STATUS_BAD_SHAPE ||
           status == STATUS_BAD_PARAMETER || status == STATUS_BAD_DATA ||
           status == STATUS_TOO_LARGE;
}

// A failure is the samples' fault if it is about lengths, and its message changes with them.
static Status run_samples(const Trial *trial, const Wiring *wiring, bool *is_their_fault) {
    static const Sample samples[] = {{2, 32}, {1, 224}, {1, 1}, {12, 12}};
    Outcome first = {STATUS_OK};
    for (size_t i = 0; i < (trial->has_free_dims ? COUNT_OF(samples) : 1); i++) {
        Graph graph = {0};
        const Status status = run_sample(trial, wiring, samples[i], &graph);
        graph_free(&graph);
        if (!depends_on_lengths(status)) {
            *is_their_fault = false;
            return status;
        }
        if (i == 0) outcome_capture(&first, status);
        *is_their_fault |= strcmp(first.message, status_message()) != 0;
    }
    return outcome_report(&first);
}

// `found` is the output's type in the trial, or NULL if there has been none.
static void describe_output(const Trial *trial, const OnnxPort *port, const ValueType *found,
                            ValueType *type, DimSources *sources) {
    *type = found ? *found : (ValueType){port->datatype, port->shape};
    const bool is_declared = port->has_shape && port->shape.rank == type->shape.rank;
    for (int axis = 0; axis < type->shape.rank; axis++) {
        size_t *length = &type->shape.dims[axis];
        InputDim *source = &sources->dims[axis];
        *source = dim_named(trial, is_declared ? port->dim_names[axis] : NULL);
        if (found && source->input != SIZE_MAX &&
            trial->types[source->input].shape.dims[source->axis] != *length)
            source->input = SIZE_MAX;
        if (trial->has_free_dims && !(is_declared && port->shape.dims[axis] == *length))
            *length = FREE_DIMENSION;
    }
}

static Status describe_outputs(const Trial *trial, const ValueType *found) {
    Blueprint *blueprint = trial->blueprint;
    const size_t count = blueprint->network.output_count;
    NetworkPort *ports = blueprint_allocate(blueprint, count, sizeof *ports);
    blueprint->network.outputs = ports;
    blueprint->output_dims = blueprint_allocate(blueprint, count, sizeof(DimSources));
    if (!ports || !blueprint->output_dims) return fail_out_of_host_memory();
    for (size_t i = 0; i < count; i++) {
        const OnnxPort *port = &trial->file->outputs[i];
        if (found && port->datatype != DATATYPE_NONE && port->datatype != found[i].datatype)
            return fail(STATUS_UNSUPPORTED, "the output \"%.128s\" is %s, and is declared as %s",
                        port->name, datatype_name(found[i].datatype),
                        datatype_name(port->datatype));
        describe_output(trial, port, found ? &found[i] : NULL, &ports[i].type,
                        &blueprint->output_dims[i]);
        ports[i].name = port->name;
        TRY(pool_adopt(&blueprint->pool, &ports[i].name));
    }
    return STATUS_OK;
}

static bool declares_outputs(const OnnxFile *file) {
    for (size_t i = 0; i < file->output_count; i++)
        if (file->outputs[i].datatype == DATATYPE_NONE || !file->outputs[i].has_shape) return false;
    return true;
}

static Status run(Trial *trial, const Wiring *wiring) {
    const Network *network = &trial->blueprint->network;
    list_names(trial, wiring);
    bool is_their_fault = false;
    const Status status = run_samples(trial, wiring, &is_their_fault);
    if (status == STATUS_OK)
        return describe_outputs(trial, trial->types + network->input_count + network->tensor_count);
    if (is_their_fault && declares_outputs(trial->file)) return describe_outputs(trial, NULL);
    if (status == STATUS_OUT_OF_MEMORY) return status;
    status_prefix_message("the model cannot run: ");
    return STATUS_UNSUPPORTED;
}

Status try_network(Blueprint *blueprint, const OnnxFile *file, const Wiring *wiring) {
    const Network *network = &blueprint->network;
    const size_t count = network->input_count + network->tensor_count + network->output_count;
    Trial trial = {blueprint, file, calloc(network->input_count * MAX_RANK + 1, sizeof(NamedDim)),
                   .types = calloc(count, sizeof(ValueType)),
                   .ports = calloc(count, sizeof(ValueId))};
    const Status status =
        trial.names && trial.types && trial.ports ? run(&trial, wiring) : fail_out_of_host_memory();
    free(trial.names);
    free(trial.types);
    free(trial.ports);
    return status;
}
