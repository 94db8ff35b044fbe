// Decodes a program that has steps of the client's own: from the request, or stored.
#include "daemon/engine/step_reader.h"

#include <stdlib.h>
#include <string.h>

#define MINIMIZE "minimize"

static const Parameter repeat = INTEGER_PARAMETER("repeat", 1, 1, LARGEST_INTEGER);

static Status add_constant(const Reader *reader, const char *port, json_t *node, Value **value) {
    static const char *const keys[] = {"datatype", "shape", "data", NULL};
    Program *program = program_of(reader);
    RequestInput *input = &program->constants[program->constant_count++];
    *input = (RequestInput){.name = port};
    TRY(json_check_keys(node, "key", keys));
    TRY(tensor_json_parse(&reader->source->document, node, &input->tensor));
    if (!input->tensor.data.start) return fail(STATUS_BAD_DATA, "\"data\" is missing");
    return decoder_add_input(reader->decoder, input, value);
}

void reader_note_read(const Reader *reader, Value *value) {
    if (!value->is_read) value->first_reader = reader->step;
    value->is_read = true;
}

static Status read_operand(Reader *reader, const char *port, json_t *node, Value **value) {
    const char *name = json_string_value(node);
    *value = name ? scope_find(&reader->names, name) : NULL;
    if (!*value)
        TRY(status_about(name ? reader_add_resident(reader, name, value)
                              : add_constant(reader, port, node, value),
                         "input", port));
    reader_note_read(reader, *value);
    return STATUS_OK;
}

// Without "outputs", each has the name of its port.
static Status name_outputs(Reader *reader, Step *step, json_t *names) {
    const ModelPorts *ports = &step->model->outputs;
    for (int i = 0; !names && i < ports->count; i++)
        TRY(scope_bind(&reader->names, ports->items[i].port.name,
                       *step_port(step, &ports->items[i])));
    const Value *first = *step_port(step, ports->items);
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(names, key, node) {
        const ModelPort *port = NULL;
        TRY(model_find_port(ports, "output", key, &port));
        Value *value = *step_port(step, port);
        value->name = json_string_value(node);
        if (!value->name)
            return fail(STATUS_BAD_PROGRAM, "output \"%s\" must be given a name", key);
        TRY(status_about(name_check(value->name), "output", key));
        const Value *former = scope_find(&reader->names, value->name);
        if (former && former >= first && value_is_computed(former))
            return fail(STATUS_BAD_PROGRAM, "two outputs are named \"%s\"", value->name);
        TRY(scope_bind(&reader->names, value->name, value));
    }
    return STATUS_OK;
}

static Status read_op(Reader *reader, const RequestStep *given) {
    const Model *model = models_look_up(reader->decoder->invocation->models, given->op);
    if (!model || !model->op)
        return fail(STATUS_BAD_PROGRAM,
                    "unknown op; GET /v2/ops lists them, and a last step may be " MINIMIZE);
    Step *step = decoder_add_step(reader->decoder, model, reader->step);
    TRY(parameters_read(&step->call, (Parameters){&reader->source->document, given->parameters}));
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(given->inputs, key, node) {
        const ModelPort *port = NULL;
        TRY(model_find_port(&model->inputs, "input", key, &port));
        TRY(read_operand(reader, key, node, step_port(step, port)));
    }
    return name_outputs(reader, step, given->outputs);
}

static Status read_minimize(Reader *reader, const RequestStep *given) {
    static const char *const keys[] = {"loss", NULL};
    Program *program = program_of(reader);
    Training *training = &program->training;
    json_t *loss = json_member(given->inputs, "loss");
    if (reader->step + 1 != reader->source->step_count)
        return fail(STATUS_BAD_PROGRAM, "it must be the last step");
    if (json_object_size(given->outputs) > 0) return fail(STATUS_BAD_PROGRAM, "it has no outputs");
    TRY(json_check_keys(given->inputs, "input", keys));
    if (!json_is_string(loss))
        return fail(STATUS_MISSING_INPUT, "input \"loss\" must name a value");
    program->minimize_step = reader->step;
    TRY(read_operand(reader, "loss", loss, &program->loss));
    training->gradients = calloc(reader->residents.count + 1, sizeof *training->gradients);
    if (!training->gradients) return fail_out_of_host_memory();
    training->sources.layers[LAYER_STEP] =
        (Parameters){&reader->source->document, given->parameters};
    training->sources.in_program = true;
    return training_open(training, program->tenant, NULL);
}

static Status read_steps(Reader *reader) {
    for (reader->step = 0; reader->step < reader->source->step_count; reader->step++) {
        const RequestStep *given = &reader->source->steps[reader->step];
        const Status status =
            (strcmp(given->op, MINIMIZE) == 0 ? read_minimize : read_op)(reader, given);
        TRY(program_about_step(program_of(reader), status, reader->step));
    }
    return STATUS_OK;
}

// A misspelt input would otherwise leave its step to read a resident tensor.
static Status check_inputs_are_used(const Program *program) {
    for (const Value *value = program->values; value < program->values + program->value_count;
         value++)
        if (!value_is_computed(value) && !value->is_read)
            return fail(STATUS_BAD_PROGRAM, "no step reads input \"%.255s\"", value->name);
    return STATUS_OK;
}

static Status read_repeat(Program *program) {
    static const char *const keys[] = {"repeat", NULL};
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        const Parameters given = program->training.sources.layers[layer];
        if (!program->loss) TRY(json_check_keys(given.object, "parameter", keys));
        const json_t *node = json_object_get(given.object, repeat.name);
        double count = 0;
        if (!node) continue;
        TRY(parameter_read(&repeat, "parameter", given.document, node, &count));
        program->repeat = (uint64_t)count;
    }
    return STATUS_OK;
}

// The backward pass takes a step for each step, and one to sum each operand's gradient.
static Status make_room(Reader *reader) {
    const InferRequest *request = reader->decoder->request;
    const InferRequest *source = reader->source;
    const StoredProgram *stored = reader->decoder->invocation->stored;
    Program *program = program_of(reader);
    const size_t offered = stored ? json_array_size(stored->outputs) + source->store_count : 0;
    const size_t kept = request->output_count + request->store_count + offered;
    const size_t inputs = request->input_count + (stored ? source->input_count : 0);
    const size_t outputs = MAX_MODEL_PORTS * source->step_count;
    size_t operands = 0;
    for (size_t i = 0; i < source->step_count; i++)
        operands += min_size(json_object_size(source->steps[i].inputs), MAX_MODEL_PORTS);
    const size_t values = inputs + operands + outputs + 2 * kept;
    const bool minimizes = strcmp(source->steps[source->step_count - 1].op, MINIMIZE) == 0;
    TRY(decoder_make_room(reader->decoder,
                          values + minimizes * (MAX_OUTPUTS * source->step_count + 2 * operands),
                          source->step_count + kept + minimizes * (source->step_count + operands),
                          kept + outputs, kept));
    program->arguments = malloc((inputs + 1) * sizeof *program->arguments);
    program->constants = malloc((operands + 1) * sizeof *program->constants);
    if (!program->arguments || !program->constants) return fail_out_of_host_memory();
    TRY(scope_open(&reader->names, inputs + outputs + kept));
    TRY(scope_open(&reader->residents, inputs + operands + kept));
    return scope_open(&reader->offered, offered);
}

static Status read_program(Reader *reader) {
    const InferRequest *request = reader->decoder->request;
    Parameters *layers = program_of(reader)->training.sources.layers;
    layers[LAYER_REQUEST] = (Parameters){&request->document, request->parameters};
    if (reader->source != request)
        layers[LAYER_DEFAULTS] =
            (Parameters){&reader->source->document, reader->source->parameters};
    TRY(make_room(reader));
    TRY(reader_bind_inputs(reader));
    TRY(read_steps(reader));
    TRY(reader_keep_outputs(reader));
    TRY(check_inputs_are_used(program_of(reader)));
    return read_repeat(program_of(reader));
}

Status decode_steps(const Decoder *decoder) {
    const StoredProgram *stored = decoder->invocation->stored;
    Reader reader = {decoder, stored ? &stored->definition : decoder->request};
    decoder->program->source = reader.source;
    const Status status = read_program(&reader);
    scope_close(&reader.names);
    scope_close(&reader.residents);
    scope_close(&reader.offered);
    decoder->program->forward_values = decoder->program->value_count;
    decoder->program->forward_steps = decoder->program->step_count;
    return status;
}
