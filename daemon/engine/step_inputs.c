// Binds the names of a program's inputs.
#include "daemon/engine/step_reader.h"

#include <string.h>

Status reader_add_resident(Reader *reader, const char *name, Value **value) {
    *value = scope_find(&reader->residents, name);
    if (*value) return STATUS_OK;
    const RequestInput input = {.name = name, .source = SOURCE_RESIDENT, .resident = name};
    TRY(decoder_add_input(reader->decoder, &input, value));
    return scope_bind(&reader->residents, name, *value);
}

static Status bind_input(Reader *reader, const RequestInput *input) {
    Value *value = NULL;
    if (scope_find(&reader->names, input->name)) return fail_given_twice(input->name);
    TRY(input->source == SOURCE_RESIDENT ? reader_add_resident(reader, input->resident, &value)
                                         : decoder_add_input(reader->decoder, input, &value));
    return scope_bind(&reader->names, input->name, value);
}

static Status name_raw_input(const Reader *reader) {
    InferRequest *request = reader->decoder->request;
    NameList unbound = {0};
    const char *name = NULL;
    int count = 0;
    for (size_t i = 0; i < reader->source->input_count && count < MAX_MODEL_PORTS; i++) {
        const char *declared = reader->source->inputs[i].name;
        if (infer_request_gives(request, declared) || infer_request_gives(reader->source, declared))
            continue;
        name = declared;
        name_list_add(&unbound, name);
        count++;
    }
    request->inputs[0].name = name;
    return check_one_unbound(&unbound, count);
}

// Each declared input takes what the request gives it, or else what `input.NAME` did when stored.
static Status bind_arguments(Reader *reader) {
    Program *program = program_of(reader);
    const RequestInput *inputs = reader->source->inputs;
    const RequestInput *end = inputs + reader->source->input_count;
    for (const RequestInput *input = inputs; input < end; input++)
        if (input->source == SOURCE_RESIDENT && !scope_find(&reader->names, input->name))
            TRY(bind_input(reader, input));
    for (const RequestInput *input = inputs; input < end; input++) {
        if (input->source != SOURCE_DECLARED) continue;
        Value *value = scope_find(&reader->names, input->name);
        if (!value) return fail(STATUS_MISSING_INPUT, "input \"%.255s\" is missing", input->name);
        program->arguments[program->argument_count++] = (Argument){value, input};
    }
    return STATUS_OK;
}

static Status check_is_declared(const InferRequest *definition, const char *name) {
    for (size_t i = 0; i < definition->input_count; i++)
        if (strcmp(definition->inputs[i].name, name) == 0) return STATUS_OK;
    NameList known = {0};
    for (size_t i = 0; i < definition->input_count; i++)
        name_list_add(&known, definition->inputs[i].name);
    return fail_unknown(STATUS_BAD_REQUEST, "input", name, &known);
}

Status reader_bind_inputs(Reader *reader) {
    const InferRequest *request = reader->decoder->request;
    const bool is_stored = reader->source != request;
    if (request->input_count > 0 && !request->inputs[0].name) TRY(name_raw_input(reader));
    for (size_t i = 0; i < request->input_count; i++) {
        if (is_stored) TRY(check_is_declared(reader->source, request->inputs[i].name));
        TRY(bind_input(reader, &request->inputs[i]));
    }
    return is_stored ? bind_arguments(reader) : STATUS_OK;
}
