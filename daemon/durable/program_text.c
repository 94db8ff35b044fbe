#include "daemon/durable/program_text.h"

#include "daemon/durable/directory.h"
#include "daemon/import/infer_request.h"
#include "daemon/store/model.h"
#include "protocol/tensor_json.h"

#include <inttypes.h>

void program_print_function(Text *text, const StoredProgram *program, const Function *function) {
    const Signature *signature = &function->signature;
    text_append_string(text, "\"definition\":");
    text_append_quoted(text, program->source.data);
    text_append_string(text, ",\"outputs\":[");
    for (size_t i = 0; i < signature->output_count; i++) {
        const Declaration *output = &signature->outputs[i];
        text_separate(text);
        text_append_string(text, "{");
        tensor_json_describe(text, output->name, output->type.datatype, &output->type.shape);
        text_append_string(text, "}");
    }
    text_append_string(text, "]");
}

void program_print(Text *text, const StoredProgram *program) {
    program_print_function(text, program, program->function);
    text_append_string(text, ",\"holds\":[");
    for (size_t i = 0; i < program->held.count; i++) {
        text_separate(text);
        text_append_quoted(text, program->held.items[i].resident->slot.name);
    }
    text_append_string(text, "],\"models\":[");
    for (size_t i = 0; i < program->held_model_count; i++) {
        const ModelHold *hold = &program->held_models[i];
        text_separate(text);
        text_append_string(text, "[");
        text_append_quoted(text, hold->slot->slot.name);
        text_printf(text, ",%" PRIu64 "]", hold->pinned ? hold->pinned->number : NEWEST_VERSION);
    }
    text_append_string(text, "]");
}

static Status read_output(Function *function, json_t *record) {
    const char *name = NULL;
    const char *datatype = NULL;
    json_t *dims = NULL;
    ValueType type = {0};
    if (json_unpack(record, "{ss ss so}", "name", &name, "datatype", &datatype, "shape", &dims) !=
        0)
        return fail_damaged("an output is malformed");
    TRY(datatype_parse(datatype, &type.datatype));
    for (size_t i = 0; i < json_array_size(dims); i++)
        TRY(pattern_append(&type.shape, json_integer_value(json_array_get(dims, i))));
    return function_declare_output(function, name, &type);
}

static Status read_outputs(Function *function, const json_t *record) {
    const json_t *outputs = json_object_get(record, "outputs");
    for (size_t i = 0; i < json_array_size(outputs); i++)
        TRY(read_output(function, json_array_get(outputs, i)));
    return STATUS_OK;
}

static Status read_source(const json_t *record, JsonSpan *source) {
    const json_t *text = json_object_get(record, "definition");
    if (!json_is_string(text)) return fail_damaged("it is malformed");
    *source =
        (JsonSpan){json_string_value(text), json_string_value(text) + json_string_length(text)};
    return STATUS_OK;
}

Status program_import(const char *source, size_t size, NetworkFinder finder, Function **function) {
    return definition_import((JsonSpan){source, source + size}, (Meter){0}, finder, function);
}

Status program_read_function(json_t *record, NetworkFinder finder, Function **function) {
    JsonSpan source;
    TRY(read_source(record, &source));
    TRY(definition_import(source, (Meter){0}, finder, function));
    TRY(read_outputs(*function, record));
    return function_seal_signature(*function);
}

// What was stored opens even if its steps are now refused: calls then get that error. One that
// runs models is read when it is first used, since their files may have changed since it was.
static Status import_program(Tenant *tenant, JsonSpan source, bool runs_models,
                             StoredProgram **program) {
    Function *function = NULL;
    const Status imported = definition_import(source, (Meter){0}, (NetworkFinder){0}, &function);
    if (imported == STATUS_OUT_OF_MEMORY) {
        function_destroy(function);
        return imported;
    }
    TRY(stored_program_create(tenant, function, source.start, (size_t)(source.end - source.start),
                              program));
    (*program)->is_unread = runs_models;
    if (imported == STATUS_OK || runs_models) return STATUS_OK;
    (*program)->defect = strdup(status_message());
    return (*program)->defect ? STATUS_OK : fail_out_of_host_memory();
}

Status program_read(Tenant *tenant, json_t *record, StoredProgram **program) {
    const json_t *holds = json_object_get(record, "holds");
    const json_t *models = json_object_get(record, "models");
    JsonSpan source;
    TRY(read_source(record, &source));
    TRY(import_program(tenant, source, json_array_size(models) > 0, program));
    TRY(read_outputs((*program)->function, record));
    for (size_t i = 0; i < json_array_size(holds); i++) {
        const char *name = json_string_value(json_array_get(holds, i));
        TRY(stored_program_hold(*program, name ? name : ""));
    }
    for (size_t i = 0; i < json_array_size(models); i++) {
        const char *name = NULL;
        json_int_t version = 0;
        if (json_unpack(json_array_get(models, i), "[sI]", &name, &version) != 0)
            return fail_damaged("it is malformed");
        TRY(stored_program_hold_model(*program, name, (uint64_t)version));
    }
    return stored_program_seal(*program);
}
