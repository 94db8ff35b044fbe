// Gives a request's names their meaning: ports, parameters, resident tensors and regions.
#include "daemon/engine/decoder.h"
#include "daemon/engine/regions.h"
#include "daemon/store/spool.h"

#include <stdlib.h>
#include <string.h>

Status decoder_make_room(const Decoder *decoder, size_t values, size_t steps, size_t results,
                         size_t stores) {
    Program *program = decoder->program;
    const size_t bytes = values * sizeof(Value) + steps * sizeof(Step);
    const size_t due = bytes - min_size(bytes, SPOOL_ALLOWANCE);
    if (due > 0) TRY(tenant_charge_host(program->tenant, due));
    program->charged = due;
    program->values = malloc((values + 1) * sizeof *program->values);
    program->steps = malloc(max_size(steps, 1) * sizeof *program->steps);
    program->results = malloc((results + 1) * sizeof *program->results);
    program->stores = malloc((stores + 1) * sizeof *program->stores);
    const bool has_room = program->values && program->steps && program->results && program->stores;
    return has_room ? STATUS_OK : fail_out_of_host_memory();
}

Value *program_add_value(Program *program, const char *name) {
    Value *value = &program->values[program->value_count++];
    *value = (Value){.name = name};
    return value;
}

Step *decoder_add_step(const Decoder *decoder, const Model *model, unsigned number) {
    Program *program = decoder->program;
    Step *step = &program->steps[program->step_count++];
    *step = (Step){model, number, op_call(model->op, program->tenant->device->backend)};
    step->call.backward = model->backward;
    for (int i = 0; i < model->outputs.count; i++) {
        const ModelPort *port = &model->outputs.items[i];
        *step_port(step, port) = program_add_value(program, port->port.name);
    }
    return step;
}

static Status find_region(const Decoder *decoder, const SharedRange *range, Region **region) {
    TRY(regions_check_allowed(decoder->invocation->may_share));
    TRY(regions_find(decoder->program->tenant, range->region, region));
    return region_check(*region, range->offset, range->bytes);
}

Status decoder_add_input(const Decoder *decoder, const RequestInput *input, Value **added) {
    Value *value = *added = program_add_value(decoder->program, input->name);
    if (input->source == SOURCE_RESIDENT)
        return claims_add(&decoder->program->claims, input->resident, ACCESS_READ,
                          &value->resident);
    value->input = input;
    value->tensor = (Tensor){NULL, input->tensor.datatype, input->tensor.shape};
    if (input->source != SOURCE_SHARED) return STATUS_OK;
    return status_about(find_region(decoder, &input->shared, &value->region), "input", input->name);
}

Result *decoder_add_result(const Decoder *decoder, Value *value, const char *name) {
    Program *program = decoder->program;
    value->is_returned = true;
    Result *result = &program->results[program->result_count++];
    *result = (Result){.value = value, .name = name, .binary = decoder->request->binary_outputs};
    return result;
}

Status decoder_add_listed_result(const Decoder *decoder, Value *value,
                                 const RequestOutput *output) {
    Result *result = decoder_add_result(decoder, value, output->name);
    result->binary = output->binary;
    result->is_listed = true;
    result->shared = output->shared;
    if (!output->shared.region) return STATUS_OK;
    return status_about(find_region(decoder, &output->shared, &result->region), "output",
                        output->name);
}

Status decoder_add_store(const Decoder *decoder, Value *value, const char *name) {
    Program *program = decoder->program;
    Store *store = &program->stores[program->store_count++];
    *store = (Store){.value = value};
    value->is_stored = true;
    return claims_add(&program->claims, name, ACCESS_WRITE, &store->target);
}

static int compare_stores(const void *a, const void *b) {
    return strcmp(((const Store *)a)->target->slot.name, ((const Store *)b)->target->slot.name);
}

static Status check_stores_differ(Program *program) {
    Store *stores = program->stores;
    if (program->store_count > 1)
        qsort(stores, program->store_count, sizeof *stores, compare_stores);
    for (size_t i = 1; i < program->store_count; i++)
        if (stores[i].target == stores[i - 1].target)
            return fail(STATUS_BAD_REQUEST, "two outputs are stored as \"%s\"",
                        stores[i].target->slot.name);
    return STATUS_OK;
}

Status fail_given_twice(const char *input) {
    return fail(STATUS_BAD_REQUEST, "input \"%.255s\" is given twice", input);
}

Status check_one_unbound(const NameList *unbound, int count) {
    if (count == 1) return STATUS_OK;
    return fail(STATUS_BAD_REQUEST,
                "a raw body feeds the one required input that no input.NAME binds, and this model "
                "has %d%s%s",
                count, count ? ": " : "", unbound->text);
}

static Status name_raw_input(InferRequest *request, const Model *model) {
    if (!model->op)
        return fail(STATUS_BAD_REQUEST, "a step takes no raw body: JSON must name its gradients");
    RequestInput *raw = &request->inputs[0];
    NameList unbound = {0};
    const char *name = NULL;
    int count = 0;
    for (int i = 0; i < model->inputs.count; i++) {
        const Port *port = &model->inputs.items[i].port;
        if (port->optional || infer_request_gives(request, port->name)) continue;
        name = port->name;
        name_list_add(&unbound, name);
        count++;
    }
    raw->name = name;
    if (raw->tensor.datatype == DATATYPE_NONE) raw->tensor.datatype = DATATYPE_FP32;
    return check_one_unbound(&unbound, count);
}

static Status bind_inputs(const Decoder *decoder, Step *step) {
    const InferRequest *request = decoder->request;
    for (size_t i = 0; i < request->input_count; i++) {
        const RequestInput *input = &request->inputs[i];
        const ModelPort *port = NULL;
        TRY(model_find_port(&step->model->inputs, "input", input->name, &port));
        if (*step_port(step, port)) return fail_given_twice(input->name);
        TRY(decoder_add_input(decoder, input, step_port(step, port)));
    }
    return STATUS_OK;
}

static Status bind_outputs(const Decoder *decoder, Step *step) {
    const InferRequest *request = decoder->request;
    const ModelPorts *ports = &step->model->outputs;
    const ModelPort *port = NULL;
    for (size_t i = 0; i < request->store_count; i++) {
        TRY(model_find_port(ports, "output", request->stores[i].output, &port));
        TRY(decoder_add_store(decoder, *step_port(step, port), request->stores[i].resident));
    }
    for (size_t i = 0; i < request->output_count; i++) {
        TRY(model_find_port(ports, "output", request->outputs[i].name, &port));
        TRY(decoder_add_listed_result(decoder, *step_port(step, port), &request->outputs[i]));
    }
    for (int i = 0; request->output_count == 0 && i < ports->count; i++) {
        Value *value = *step_port(step, &ports->items[i]);
        if (!value->is_stored) decoder_add_result(decoder, value, value->name);
    }
    return STATUS_OK;
}

static Status decode_call(const Decoder *decoder) {
    const InferRequest *request = decoder->request;
    Step *step = decoder_add_step(decoder, decoder->invocation->model, 0);
    TRY(parameters_read(&step->call, (Parameters){&request->document, request->parameters}));
    TRY(bind_inputs(decoder, step));
    return bind_outputs(decoder, step);
}

static Status add_parameter(Program *program, const char *name, Access access, Value **value) {
    *value = program_add_value(program, name);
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
        TRY(decoder_add_input(decoder, input, &gradients[i].value));
    }
    training->gradient_count = request->input_count;
    qsort(gradients, request->input_count, sizeof *gradients, compare_gradients);
    for (size_t i = 1; i < request->input_count; i++)
        if (gradients[i].parameter->resident == gradients[i - 1].parameter->resident)
            return fail_given_twice(gradients[i].value->name);
    return STATUS_OK;
}

static Status decode_update(const Decoder *decoder) {
    const InferRequest *request = decoder->request;
    Training *training = &decoder->program->training;
    training->sources.layers[LAYER_REQUEST] = (Parameters){&request->document, request->parameters};
    training->is_flush = decoder->invocation->is_flush;
    TRY(training_open(training, decoder->program->tenant, decoder->invocation->optimizer));
    if (request->store_count > 0)
        return fail(STATUS_BAD_PARAMETER, "a step takes no \"store.\": its outputs are resident");
    if (decoder->invocation->is_flush && request->input_count > 0)
        return fail(STATUS_BAD_REQUEST, "a flush takes no inputs");
    TRY(add_gradients(decoder));
    for (size_t i = 0; i < request->output_count; i++) {
        Value *parameter = NULL;
        TRY(add_parameter(decoder->program, request->outputs[i].name, ACCESS_READ, &parameter));
        TRY(decoder_add_listed_result(decoder, parameter, &request->outputs[i]));
    }
    return STATUS_OK;
}

static Status decode(Program *program, const Invocation *invocation, InferRequest *request) {
    const Decoder decoder = {program, invocation, request};
    const Model *model = invocation->model;
    if (!model) return decode_steps(&decoder);
    const size_t outputs = request->output_count + (size_t)model->outputs.count;
    TRY(decoder_make_room(&decoder, 2 * request->input_count + outputs, 1, outputs,
                          request->store_count));
    if (request->input_count > 0 && !request->inputs[0].name) TRY(name_raw_input(request, model));
    return model->op ? decode_call(&decoder) : decode_update(&decoder);
}

Status program_decode(Program *program, const Invocation *invocation, InferRequest *request) {
    *program = (Program){.tenant = invocation->tenant,
                         .invocation = invocation,
                         .claims.tenant = invocation->tenant,
                         .repeat = 1};
    TRY(decode(program, invocation, request));
    return check_stores_differ(program);
}
