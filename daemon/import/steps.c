#include "daemon/import/steps.h"

#include "daemon/graph/gradients.h"
#include "daemon/graph/gradients_step.h"
#include "daemon/import/model_step.h"
#include "daemon/import/port_list.h"
#include "daemon/import/step_options.h"
#include "daemon/import/tensors.h"
#include "protocol/array.h"
#include "protocol/number_text.h"

#define MINIMIZE "minimize"

// Each object may be NULL.
typedef struct {
    const char *op;
    json_t *inputs;  // from port to a name, or to data
    json_t *outputs; // from port to a name
    json_t *parameters;
} Step;

typedef struct {
    Function *function;
    const JsonDocument *document;
    NetworkFinder finder;
    const bool *is_differentiated; // of each `model` step
    size_t model_steps;
    const char *origin; // of the step being read
    ValueId *unlisted;  // the outputs that a step's "outputs" leaves out
    size_t unlisted_count;
    size_t numbered_inputs; // that steps have had beyond their operators' ports
} Importer;

static Status read_ports(const json_t *step, const char *key, json_t **ports) {
    *ports = json_member(step, key);
    if (!*ports || json_is_object(*ports)) return STATUS_OK;
    return fail(STATUS_BAD_PROGRAM, "\"%s\" must be an object from the op's names to the program's",
                key);
}

static Status parse_step(json_t *node, Step *step) {
    static const char *const keys[] = {"op", "inputs", "outputs", "parameters", NULL};
    step->op = json_string_value(json_member(node, "op"));
    if (!step->op) return fail(STATUS_BAD_PROGRAM, "it must be an object that names an \"op\"");
    TRY(json_check_keys(node, "key", keys));
    TRY(read_ports(node, "inputs", &step->inputs));
    TRY(read_ports(node, "outputs", &step->outputs));
    return parameters_of(node, &step->parameters);
}

static Status add_literal(const Importer *importer, const char *port, json_t *node, ValueId *id) {
    static const char *const keys[] = {"datatype", "shape", "data", NULL};
    Function *function = importer->function;
    RequestInput literal = {0};
    TRY(json_check_keys(node, "key", keys));
    TRY(tensor_import(importer->document, node, &literal));
    Numbers *numbers = &literal.numbers;
    if (!numbers->start) return fail(STATUS_BAD_DATA, "\"data\" is missing");
    const size_t length = (size_t)(numbers->end - numbers->start);
    TRY(meter_charge(importer->document->limits.meter, length));
    numbers->start = pool_copy_text(&function->strings, numbers->start, length);
    if (!numbers->start) return fail_out_of_host_memory();
    numbers->end = numbers->start + length;
    return graph_add_literal(&function->graph, port, importer->origin, &literal.type, numbers, id);
}

// A name is an earlier step's output, or else an input of the graph.
static Status find_named(const Importer *importer, const char *name, ValueId *id) {
    Function *function = importer->function;
    size_t found = 0;
    if (names_get(&function->outputs, name, &found)) {
        *id = (ValueId)found;
    } else if (names_get(&function->inputs, name, &found)) {
        *id = function->graph.inputs[found];
    } else {
        TRY(pool_adopt(&function->strings, &name));
        TRY(names_set(&function->inputs, name, function->graph.input_count));
        TRY(graph_add_input(&function->graph, name, importer->origin, id));
    }
    return STATUS_OK;
}

static Status read_inputs(const Importer *importer, const PortList *inputs, json_t *given) {
    for (size_t i = 0; i < inputs->count; i++) inputs->values[i] = NO_VALUE;
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(given, key, node) {
        size_t position = 0;
        const char *port = NULL;
        TRY(port_list_find(inputs, key, &position));
        TRY(port_list_name(inputs, position, &importer->function->strings, &port));
        ValueId *id = &inputs->values[position];
        TRY(status_about(json_is_string(node) ? find_named(importer, json_string_value(node), id)
                                              : add_literal(importer, port, node, id),
                         "input", port));
    }
    return STATUS_OK;
}

static Status name_output(Function *function, const char *port, const char *name, ValueId id,
                          ValueId first) {
    if (!name) return fail(STATUS_BAD_PROGRAM, "output \"%s\" must be given a name", port);
    TRY(status_about(name_check(name), "output", port));
    size_t former = 0;
    if (names_get(&function->outputs, name, &former) && former >= first)
        return fail(STATUS_BAD_PROGRAM, "two outputs are named \"%s\"", name);
    TRY(pool_adopt(&function->strings, &name));
    function->graph.values[id].name = name;
    return names_set(&function->outputs, name, id);
}

// One that is not renamed has its port's name, unless the step gives that to another.
static Status add_outputs(Importer *importer, const PortList *outputs, json_t *given) {
    Function *function = importer->function;
    ValueId *values = outputs->values;
    for (size_t i = 0; i < outputs->count; i++) {
        const char *port = NULL;
        TRY(port_list_name(outputs, i, &function->strings, &port));
        TRY(graph_add_value(&function->graph, port, &values[i]));
    }
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(given, key, node) {
        size_t position = 0;
        TRY(port_list_find(outputs, key, &position));
        TRY(name_output(function, key, json_string_value(node), values[position], values[0]));
    }
    for (size_t i = 0; i < outputs->count; i++) {
        const char *port = NULL;
        size_t former = 0;
        TRY(port_list_name(outputs, i, &function->strings, &port));
        if (json_object_get(given, port)) continue;
        if (given) TRY(ARRAY_APPEND(importer->unlisted, importer->unlisted_count, values[i]));
        if (!given || !names_get(&function->outputs, port, &former) || former < values[0])
            TRY(names_set(&function->outputs, port, values[i]));
    }
    return STATUS_OK;
}

static Status add_node(Importer *importer, const Step *step, const Operator *op,
                       const PortList *inputs, const PortList *outputs) {
    Attributes attributes;
    TRY(attributes_read(&attributes, op, (Parameters){importer->document, step->parameters}));
    TRY(read_inputs(importer, inputs, step->inputs));
    TRY(add_outputs(importer, outputs, step->outputs));
    return graph_add_drawing_node(&importer->function->graph, &importer->function->generators,
                                  &(Node){op, importer->origin, inputs->values, inputs->count,
                                          outputs->values, outputs->count, attributes.items,
                                          attributes.count});
}

static Status find_operator(const Importer *importer, const char *name, const Operator **op) {
    if (strcmp(name, gradients_operator.name) == 0) {
        *op = &gradients_operator;
        return check_request_count(++importer->function->gradients_steps, MAX_GRADIENTS_STEPS,
                                   "gradients steps");
    }
    *op = operator_find(name);
    if (*op) return STATUS_OK;
    return fail(STATUS_BAD_PROGRAM,
                "unknown op; GET /v2/ops lists them, a step may be gradients or " MODEL_STEP ", "
                "and a last step may be " MINIMIZE);
}

static Status add_op(Importer *importer, const Step *step) {
    const Operator *op = NULL;
    TRY(find_operator(importer, step->op, &op));
    const size_t given = op->inputs.is_numbered ? json_object_size(step->inputs) : 0;
    const size_t more = given - min_size(given, op->inputs.count);
    importer->numbered_inputs += more;
    TRY(check_request_count(importer->numbered_inputs, MAX_REQUEST_TENSORS, "numbered inputs"));
    PortList inputs = {&op->inputs, "input", op->inputs.count + more};
    PortList outputs = {&op->outputs, "output",
                        op->outputs.count + (op->outputs.is_numbered ? more : 0)};
    inputs.values = calloc(inputs.count + outputs.count, sizeof(ValueId));
    if (!inputs.values) return fail_out_of_host_memory();
    outputs.values = inputs.values + inputs.count;
    const Status status = add_node(importer, step, op, &inputs, &outputs);
    free(inputs.values);
    return status;
}

// Numbers that come with no datatype take the model's.
static Status suggest_datatypes(const Importer *importer, const PortList *inputs) {
    for (size_t i = 0; i < inputs->count; i++) {
        if (inputs->values[i] == NO_VALUE)
            return fail(STATUS_MISSING_INPUT, "input \"%.255s\" is missing", inputs->named[i].name);
        Value *value = &importer->function->graph.values[inputs->values[i]];
        if (value->kind != VALUE_COMPUTED && !type_is_present(&value->type))
            value->type.datatype = inputs->named[i].type.datatype;
    }
    return STATUS_OK;
}

static Status add_model_node(Importer *importer, const Step *step, const ModelUse *use,
                             ValueId *values) {
    Graph *graph = &importer->function->graph;
    const Network *network = use->network;
    ValueId *tensors = values + network->input_count;
    const PortList inputs = {NULL, "input", network->input_count, values, network->inputs};
    const PortList outputs = {NULL, "output", network->output_count,
                              tensors + network->tensor_count, network->outputs};
    TRY(read_inputs(importer, &inputs, step->inputs));
    TRY(suggest_datatypes(importer, &inputs));
    const size_t first = model_use_first_tensor(use);
    for (size_t i = 0; i < first; i++)
        TRY(find_named(importer, weight_name(use->model, network->tensors[i].name).text,
                       &tensors[i]));
    for (size_t i = first; i < network->tensor_count; i++)
        tensors[i] = graph->inputs[use->first_input + i - first];
    TRY(add_outputs(importer, &outputs, step->outputs));
    return graph_add_node(graph, &(Node){network->op, importer->origin, values,
                                         network->input_count + network->tensor_count,
                                         outputs.values, outputs.count});
}

static Status add_model(Importer *importer, const Step *step) {
    TRY(check_request_count(importer->model_steps + 1, MAX_MODEL_STEPS, MODEL_STEP " steps"));
    const bool is_differentiated = importer->is_differentiated[importer->model_steps++];
    ModelUse use;
    TRY(model_step_find_use(importer->function, (Parameters){importer->document, step->parameters},
                            importer->finder, is_differentiated ? WORKING_WEIGHTS : NEWEST_VERSION,
                            importer->origin, &use));
    const size_t ports =
        use.network->input_count + use.network->tensor_count + use.network->output_count;
    TRY(meter_charge(importer->document->limits.meter, ports * sizeof(Value)));
    ValueId *values = calloc(ports + 1, sizeof *values);
    const Status status =
        values ? add_model_node(importer, step, &use, values) : fail_out_of_host_memory();
    free(values);
    return status;
}

static Status add_minimize(const Importer *importer, const Step *step) {
    static const char *const keys[] = {"loss", NULL};
    Function *function = importer->function;
    const char *loss = json_string_value(json_member(step->inputs, "loss"));
    TRY(check_request_count(function->minimization_count + 1, MAX_OBJECTIVES, MINIMIZE " steps"));
    if (json_object_size(step->outputs) > 0) return fail(STATUS_BAD_PROGRAM, "it has no outputs");
    TRY(json_check_keys(step->inputs, "input", keys));
    if (!loss) return fail(STATUS_MISSING_INPUT, "input \"loss\" must name a value");
    const Minimization blank = {.origin = importer->origin};
    TRY(ARRAY_APPEND(function->minimizations, function->minimization_count, blank));
    Minimization *added = &function->minimizations[function->minimization_count - 1];
    TRY(find_named(importer, loss, &added->loss));
    TRY(step_options_read(&added->options, (Parameters){importer->document, step->parameters},
                          OPTIONS_OF_TRAINING));
    const uint64_t repeat = added->options.repeat;
    if (repeat > 0 && function->repeat > 0 && repeat != function->repeat)
        return fail(
            STATUS_BAD_PARAMETER,
            "parameter \"repeat\" is the whole program's, and an earlier step gives another");
    if (repeat > 0) function->repeat = repeat;
    return pool_adopt(&function->strings, &added->options.optimizer);
}

// A step after all of them would seem to read the updated parameters.
static Status check_ending(const Importer *importer) {
    const Function *function = importer->function;
    if (function->minimization_count == 0) return STATUS_OK;
    const char *origin = function->minimizations[function->minimization_count - 1].origin;
    if (origin == importer->origin) return STATUS_OK;
    return status_at(
        fail(STATUS_BAD_PROGRAM, "it must be the last step, since none sees its update"), origin);
}

static Status add_step(Importer *importer, const json_t *steps, size_t number) {
    Step step;
    const Status parsed = parse_step(json_array_get(steps, number), &step);
    if (parsed != STATUS_OK) status_prefix_message("step %zu: ", number);
    TRY(parsed);
    // snprintf() would be a fifth of a step's cost.
    enum { LONGEST_OP = 64 };
    char origin[sizeof "step  ()" + MAX_NUMBER_TEXT + LONGEST_OP];
    char *end = stpcpy(number_print_uint64(stpcpy(origin, "step "), number), " (");
    stpcpy(mempcpy(end, step.op, strnlen(step.op, LONGEST_OP)), ")");
    importer->origin = origin;
    TRY(pool_adopt(&importer->function->strings, &importer->origin));
    if (strcmp(step.op, MINIMIZE) == 0) return status_at(add_minimize(importer, &step), origin);
    return status_at((strcmp(step.op, MODEL_STEP) == 0 ? add_model : add_op)(importer, &step),
                     origin);
}

typedef struct {
    bool is_read;
    bool is_unlisted;
    bool is_returned;
    bool is_loss;
} Use;

// An unlisted output adds no name to the reply, though it may have taken over one that is there.
static Status list_loose_ends(const Importer *importer, Use *uses) {
    Function *function = importer->function;
    const Graph *graph = &function->graph;
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != NO_VALUE) uses[node->inputs[i]].is_read = true;
    for (size_t i = 0; i < importer->unlisted_count; i++)
        uses[importer->unlisted[i]].is_unlisted = true;
    for (size_t i = 0; i < function->minimization_count; i++)
        uses[function->minimizations[i].loss].is_loss = true;
    for (ValueId id = 0; id < graph->value_count; id++) {
        size_t last = 0;
        if (graph->values[id].kind != VALUE_COMPUTED) continue;
        const bool is_named = names_get(&function->outputs, graph->values[id].name, &last);
        if (!uses[id].is_unlisted && is_named) uses[last].is_returned = !uses[id].is_read;
        if (uses[id].is_returned || (uses[id].is_loss && last == id))
            TRY(ARRAY_APPEND(function->loose_ends, function->loose_end_count, id));
    }
    return STATUS_OK;
}

static Status import_all(Importer importer, const json_t *steps) {
    Status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < json_array_size(steps); i++)
        status = add_step(&importer, steps, i);
    if (status == STATUS_OK) status = check_ending(&importer);
    Use *uses = calloc(importer.function->graph.value_count + 1, sizeof *uses);
    if (status == STATUS_OK)
        status = uses ? list_loose_ends(&importer, uses) : fail_out_of_host_memory();
    free(uses);
    free(importer.unlisted);
    return status;
}

static bool has_step(const json_t *steps, const char *op) {
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(steps, i), "op"));
        if (name && strcmp(name, op) == 0) return true;
    }
    return false;
}

// A step's weights depend on the steps after it, so they are read once just to find that out.
static Status find_differentiated(Importer trial, const json_t *steps, bool *is_differentiated) {
    Status status = function_create(&trial.function);
    if (status == STATUS_OK) status = import_all(trial, steps);
    if (status == STATUS_OK)
        status = model_steps_find_differentiated(trial.function, steps, is_differentiated);
    function_destroy(trial.function);
    return status;
}

Status steps_import(Function *function, const JsonDocument *document, const json_t *steps,
                    NetworkFinder finder) {
    const size_t count = json_array_size(steps);
    if (count == 0) return fail(STATUS_BAD_PROGRAM, "\"steps\" must list one or more objects");
    TRY(check_request_count(count, MAX_PROGRAM_STEPS, "steps"));
    bool is_differentiated[MAX_MODEL_STEPS] = {0};
    const Importer importer = {function, document, finder, is_differentiated};
    if (has_step(steps, MODEL_STEP) &&
        (has_step(steps, MINIMIZE) || has_step(steps, gradients_operator.name)) &&
        find_differentiated(importer, steps, is_differentiated) != STATUS_OK) {
        // After a rollback, the working weights may be of a file with other ports.
        memset(is_differentiated, true, sizeof is_differentiated);
        TRY(find_differentiated(importer, steps, is_differentiated));
    }
    return import_all(importer, steps);
}
