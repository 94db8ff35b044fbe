// Gives a request's names their meaning: ports, parameters, resident tensors and regions.
#include "daemon/engine/parameter.h"
#include "daemon/engine/program.h"
#include "daemon/engine/regions.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Program *program;
    const Invocation *invocation;
    InferRequest *request;
} Decoder;

static Value *add_value(Program *program, const char *name) {
    Value *value = &program->values[program->value_count++];
    value->name = name;
    return value;
}

static Status find_region(const Decoder *decoder, const SharedRange *range, Region **region) {
    TRY(regions_check_allowed(decoder->invocation->may_share));
    TRY(regions_find(decoder->program->tenant, range->region, region));
    return region_check(*region, range->offset, range->bytes);
}

static Status add_input(const Decoder *decoder, const RequestInput *input, Value **added) {
    Value *value = *added = add_value(decoder->program, input->name);
    if (input->source == SOURCE_RESIDENT)
        return claims_add(&decoder->program->claims, input->resident, ACCESS_READ,
                          &value->resident);
    value->input = input;
    value->tensor = (Tensor){NULL, input->tensor.datatype, input->tensor.shape};
    if (input->source != SOURCE_SHARED) return STATUS_OK;
    return status_about(find_region(decoder, &input->shared, &value->region), "input", input->name);
}

static Result *add_result(Program *program, Value *value, bool binary) {
    value->is_returned = true;
    Result *result = &program->results[program->result_count++];
    *result = (Result){.value = value, .binary = binary};
    return result;
}

static Status add_listed_result(const Decoder *decoder, Value *value, const RequestOutput *output) {
    Result *result = add_result(decoder->program, value, output->binary);
    result->is_listed = true;
    result->shared = output->shared;
    if (!output->shared.region) return STATUS_OK;
    return status_about(find_region(decoder, &output->shared, &result->region), "output",
                        output->name);
}

static Status add_store(Program *program, Value *value, const char *name) {
    Store *store = &program->stores[program->store_count++];
    store->value = value;
    value->is_stored = true;
    TRY(claims_add(&program->claims, name, ACCESS_WRITE, &store->target));
    for (const Store *earlier = program->stores; earlier < store; earlier++)
        if (earlier->target == store->target)
            return fail(STATUS_BAD_REQUEST, "two outputs are stored as \"%s\"", name);
    return STATUS_OK;
}

static Status fail_given_twice(const char *name) {
    return fail(STATUS_BAD_REQUEST, "input \"%.255s\" is given twice", name);
}

static bool has_input(const InferRequest *request, const char *name) {
    for (size_t i = 0; i < request->input_count; i++)
        if (request->inputs[i].name && strcmp(request->inputs[i].name, name) == 0) return true;
    return false;
}

// A raw body is the one required input that no parameter binds.
static Status name_raw_input(InferRequest *request, const Model *model) {
    NameList unbound = {0};
    const char *name = NULL;
    int count = 0;
    for (int i = 0; i < model->inputs.count; i++) {
        const Port *port = &model->inputs.items[i].port;
        if (port->optional || has_input(request, port->name)) continue;
        name = port->name;
        name_list_add(&unbound, name);
        count++;
    }
    if (count != 1)
        return fail(STATUS_BAD_REQUEST,
                    "a raw body feeds the one required input that no input.NAME binds, and %s "
                    "has %d%s%s",
                    model->name, count, count ? ": " : "", unbound.text);
    request->inputs[0].name = name;
    return STATUS_OK;
}

static Status bind_inputs(const Decoder *decoder, Step *step) {
    const InferRequest *request = decoder->request;
    for (size_t i = 0; i < request->input_count; i++) {
        const RequestInput *input = &request->inputs[i];
        int port = 0;
        TRY(model_find_port(&step->model->inputs, "input", input->name, &port));
        if (step->inputs[port]) return fail_given_twice(input->name);
        TRY(add_input(decoder, input, &step->inputs[port]));
    }
    return STATUS_OK;
}

static Status bind_outputs(const Decoder *decoder, Step *step) {
    const InferRequest *request = decoder->request;
    const ModelPorts *ports = &step->model->outputs;
    int port = 0;
    for (int i = 0; i < ports->count; i++)
        step->outputs[i] = add_value(decoder->program, ports->items[i].port.name);
    for (size_t i = 0; i < request->store_count; i++) {
        TRY(model_find_port(ports, "output", request->stores[i].output, &port));
        TRY(add_store(decoder->program, step->outputs[port], request->stores[i].resident));
    }
    for (size_t i = 0; i < request->output_count; i++) {
        TRY(model_find_port(ports, "output", request->outputs[i].name, &port));
        TRY(add_listed_result(decoder, step->outputs[port], &request->outputs[i]));
    }
    for (int i = 0; request->output_count == 0 && i < ports->count; i++)
        if (!step->outputs[i]->is_stored)
            add_result(decoder->program, step->outputs[i], request->binary_outputs);
    return STATUS_OK;
}

static Status read_parameter(Call *call, const JsonDocument *document, const char *key,
                             const json_t *node) {
    const Parameter *parameters = call->op->parameters;
    for (int i = 0; parameters[i].name; i++)
        if (strcmp(parameters[i].name, key) == 0)
            return parameter_read(&parameters[i], "parameter", document, node,
                                  &call->parameters[i]);
    NameList known = {0};
    for (int i = 0; parameters[i].name; i++) name_list_add(&known, parameters[i].name);
    return fail_unknown(STATUS_BAD_PARAMETER, "parameter", key, &known);
}

static Status decode_call(const Decoder *decoder) {
    Program *program = decoder->program;
    const InferRequest *request = decoder->request;
    const Model *model = decoder->invocation->model;
    Step *step = program->steps = calloc(1, sizeof *step);
    if (!step) return fail_out_of_host_memory();
    program->step_count = 1;
    step->model = model;
    step->call = op_call(model->op, program->tenant->device->backend);
    step->call.backward = model->backward;
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(request->parameters, key, node)
        TRY(read_parameter(&step->call, &request->document, key, node));
    TRY(bind_inputs(decoder, step));
    return bind_outputs(decoder, step);
}

static Status add_parameter(Program *program, const char *name, Access access, Value **value) {
    *value = add_value(program, name);
    return claims_add(&program->claims, name, access, &(*value)->resident);
}

static int compare_gradients(const void *a, const void *b) {
    return strcmp(((const Gradient *)a)->value->name, ((const Gradient *)b)->value->name);
}

// In order of name, which finds repeats, and keeps a norm independent of the request's order.
static Status add_gradients(const Decoder *decoder) {
    const InferRequest *request = decoder->request;
    Training *training = &decoder->program->training;
    Gradient *gradients = training->gradients = calloc(request->input_count + 1, sizeof *gradients);
    if (!gradients) return fail_out_of_host_memory();
    for (size_t i = 0; i < request->input_count; i++) {
        const RequestInput *input = &request->inputs[i];
        TRY(add_parameter(decoder->program, input->name, ACCESS_WRITE, &gradients[i].parameter));
        TRY(add_input(decoder, input, &gradients[i].value));
    }
    training->gradient_count = request->input_count;
    qsort(gradients, request->input_count, sizeof *gradients, compare_gradients);
    for (size_t i = 1; i < request->input_count; i++)
        if (gradients[i].parameter->resident == gradients[i - 1].parameter->resident)
            return fail_given_twice(gradients[i].value->name);
    return STATUS_OK;
}

static Status open_training(const Decoder *decoder) {
    Training *training = &decoder->program->training;
    json_t *parameters = decoder->request->parameters;
    const char *name = decoder->invocation->optimizer;
    *training = (Training){.request = decoder->request, .is_flush = decoder->invocation->is_flush};
    if (!name) {
        name = json_string_value(json_object_get(parameters, "optimizer"));
        if (!name)
            return fail(STATUS_BAD_PARAMETER, "parameter \"optimizer\" must name an optimizer");
        json_object_del(parameters, "optimizer");
    }
    return training_open(training, decoder->program->tenant, name);
}

static Status decode_update(const Decoder *decoder) {
    const InferRequest *request = decoder->request;
    TRY(open_training(decoder));
    if (request->store_count > 0)
        return fail(STATUS_BAD_PARAMETER, "a step takes no \"store.\": its outputs are resident");
    if (decoder->invocation->is_flush && request->input_count > 0)
        return fail(STATUS_BAD_REQUEST, "a flush takes no inputs");
    TRY(add_gradients(decoder));
    for (size_t i = 0; i < request->output_count; i++) {
        Value *parameter = NULL;
        TRY(add_parameter(decoder->program, request->outputs[i].name, ACCESS_READ, &parameter));
        TRY(add_listed_result(decoder, parameter, &request->outputs[i]));
    }
    return STATUS_OK;
}

Status program_decode(Program *program, const Invocation *invocation, InferRequest *request) {
    const Model *model = invocation->model;
    const size_t outputs = request->output_count + (size_t)model->outputs.count + 1;
    program->values = calloc(2 * request->input_count + outputs, sizeof *program->values);
    program->results = calloc(outputs, sizeof *program->results);
    program->stores = calloc(request->store_count + 1, sizeof *program->stores);
    if (!program->values || !program->results || !program->stores) return fail_out_of_host_memory();
    if (request->input_count > 0 && !request->inputs[0].name) TRY(name_raw_input(request, model));
    const Decoder decoder = {program, invocation, request};
    return model->op ? decode_call(&decoder) : decode_update(&decoder);
}
