#include "daemon/durable/call_text.h"

#include "daemon/durable/directory.h"
#include "daemon/durable/program_text.h"
#include "daemon/import/parameters.h"
#include "daemon/import/steps.h"
#include "protocol/json_memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

void print_string_member(Text *text, const char *member, const char *string) {
    if (!string) return;
    text_append_string(text, ",\"");
    text_append_string(text, member);
    text_append_string(text, "\":");
    text_append_quoted(text, string);
}

static const char *const number_kinds[] = {[NUMBERS_NONE] = "",
                                           [NUMBERS_BOOLEAN] = "boolean",
                                           [NUMBERS_WHOLE] = "whole",
                                           [NUMBERS_REAL] = "real",
                                           [NUMBERS_FRACTION] = "fraction"};

static void begin_item(Text *text, const char *name) {
    text_separate(text);
    text_append_string(text, "[");
    text_append_quoted(text, name);
    text_append_string(text, ",");
}

// [name, tensor] or [name, datatype, kind of numbers, shape or else bytes]
static void print_input(Text *text, const RequestInput *input) {
    const ValueType *type = &input->type;
    begin_item(text, input->name);
    if (input->source == SOURCE_RESIDENT) {
        text_append_quoted(text, input->resident);
    } else {
        text_printf(text, "\"%s\",\"%s\",",
                    type_is_present(type) ? datatype_name(type->datatype) : "",
                    number_kinds[input->numbers.kind]);
        if (input->has_shape)
            text_append_quoted(text, shape_dims_text(&type->shape).text);
        else
            text_printf(text, "%zu", request_input_bytes(input));
    }
    text_append_string(text, "]");
}

// Numbers are in hexadecimal, which is exact. A group of -1 is all of them.
static void print_options(Text *text, const StepOptions *options) {
    print_string_member(text, "optimizer", options->optimizer);
    if (options->worker[0]) print_string_member(text, "worker", options->worker);
    if (options->grad_scale > 0) text_printf(text, ",\"grad_scale\":\"%a\"", options->grad_scale);
    if (options->override_count == 0) return;
    text_append_string(text, ",\"settings\":[");
    for (size_t i = 0; i < options->override_count; i++) {
        const Override *each = &options->overrides[i];
        begin_item(text, setting_parameters[each->setting].name);
        text_printf(text, "%zd,\"%a\"]", (ssize_t)each->group, each->value);
    }
    text_append_string(text, "]");
}

static uint64_t published_version(const Invocation *call) {
    return call->linkage ? call->linkage->version : 0;
}

void call_print(Text *text, const Entry *entry) {
    const Invocation *call = entry->call;
    const Inference *request = call->request;
    bool shares_outputs = false;
    text_append_string(text, ",\"inputs\":[");
    for (size_t i = 0; i < request->input_count; i++) print_input(text, &request->inputs[i]);
    text_append_string(text, "],\"outputs\":[");
    for (size_t i = 0; i < request->output_count; i++) {
        begin_item(text, request->outputs[i].name);
        text_append_string(text, request->outputs[i].binary ? "true]" : "false]");
        shares_outputs |= request->outputs[i].shared.region != NULL;
    }
    text_append_string(text, "],\"stores\":[");
    for (size_t i = 0; i < request->store_count; i++) {
        begin_item(text, request->stores[i].output);
        text_append_quoted(text, request->stores[i].resident);
        text_append_string(text, "]");
    }
    text_append_string(text, "]");
    if (request->binary_outputs) text_append_string(text, ",\"binary\":true");
    if (call->is_flush) text_append_string(text, ",\"flush\":true");
    print_options(text, &request->options);
    if (published_version(call) > 0) {
        print_string_member(text, "name", call->model);
        text_printf(text, ",\"version\":%" PRIu64, published_version(call));
    }
    // With no model there is no reply: what went to shared memory cannot be sent again.
    print_string_member(text, "model", shares_outputs ? NULL : call->model);
    print_string_member(text, "id", call->id);
}

#define fail_malformed() fail_damaged("a call is malformed")

static Status read_input(json_t *item, RequestInput *input) {
    const char *datatype = NULL;
    const char *numbers = NULL;
    json_t *extent = NULL;
    input->source = SOURCE_RESIDENT;
    if (json_unpack(item, "[ss!]", &input->name, &input->resident) == 0) return STATUS_OK;
    *input = (RequestInput){.source = SOURCE_BINARY};
    if (json_unpack(item, "[ssso]", &input->name, &datatype, &numbers, &extent) != 0)
        return fail_malformed();
    if (*datatype) TRY(datatype_parse(datatype, &input->type.datatype));
    for (NumberKind kind = 0; kind < COUNT_OF(number_kinds); kind++)
        if (strcmp(numbers, number_kinds[kind]) == 0) input->numbers.kind = kind;
    input->has_shape = json_is_string(extent);
    input->binary_size = (size_t)json_integer_value(extent);
    return input->has_shape ? shape_parse(json_string_value(extent), &input->type.shape)
                            : STATUS_OK;
}

static Status read_lists(json_t *record, Inference *request) {
    const json_t *inputs = json_object_get(record, "inputs");
    const json_t *outputs = json_object_get(record, "outputs");
    const json_t *stores = json_object_get(record, "stores");
    request->inputs = calloc(json_array_size(inputs) + 1, sizeof *request->inputs);
    request->outputs = calloc(json_array_size(outputs) + 1, sizeof *request->outputs);
    request->stores = calloc(json_array_size(stores) + 1, sizeof *request->stores);
    if (!request->inputs || !request->outputs || !request->stores) return fail_out_of_host_memory();
    for (size_t i = 0; i < json_array_size(inputs); i++)
        TRY(read_input(json_array_get(inputs, i), &request->inputs[request->input_count++]));
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        RequestOutput *output = &request->outputs[request->output_count++];
        int binary = 0;
        if (json_unpack(json_array_get(outputs, i), "[sb]", &output->name, &binary) != 0)
            return fail_malformed();
        output->binary = binary;
    }
    for (size_t i = 0; i < json_array_size(stores); i++) {
        RequestStore *store = &request->stores[request->store_count++];
        if (json_unpack(json_array_get(stores, i), "[ss]", &store->output, &store->resident) != 0)
            return fail_malformed();
    }
    return STATUS_OK;
}

static Status read_override(json_t *item, StepOptions *options) {
    const char *name = NULL;
    const char *value = NULL;
    json_int_t group = 0;
    if (json_unpack(item, "[sIs]", &name, &group, &value) != 0) return fail_malformed();
    for (int setting = 0; setting < STEP_SETTING_COUNT; setting++)
        if (strcmp(name, setting_parameters[setting].name) == 0)
            return step_options_add_override(
                options, (Override){(size_t)group, (Setting)setting, strtod(value, NULL)});
    return fail_malformed();
}

Status call_read(json_t *record, Invocation *call, Inference *request) {
    StepOptions *options = &request->options;
    const json_t *settings = json_object_get(record, "settings");
    const char *worker = "";
    const char *grad_scale = "0";
    int binary = 0;
    int is_flush = 0;
    *call = (Invocation){.request = request};
    if (json_unpack(record, "{s?s s?s s?s s?b s?b s?s s?s}", "optimizer", &options->optimizer,
                    "worker", &worker, "grad_scale", &grad_scale, "binary", &binary, "flush",
                    &is_flush, "model", &call->model, "id", &call->id) != 0)
        return fail_malformed();
    snprintf(options->worker, sizeof options->worker, "%s", worker);
    options->grad_scale = strtod(grad_scale, NULL);
    request->binary_outputs = binary;
    call->is_flush = is_flush;
    for (size_t i = 0; i < json_array_size(settings); i++)
        TRY(read_override(json_array_get(settings, i), options));
    return read_lists(record, request);
}

uint64_t source_id(const Invocation *call) {
    const Function *function = call->function;
    if (!function || published_version(call) > 0) return 0;
    // An op's text is short, so each record has it.
    if (function->op) return OP_SOURCE;
    const Text *stored = call->version ? &call->version->program->source : NULL;
    // With another network, the same text may have other outputs.
    const uint64_t seed = function->use_count > 0 ? function->serial : 0;
    return (stored ? XXH3_64bits_withSeed(stored->data, stored->size, seed)
                   : XXH3_64bits(call->steps.bytes, call->steps.size)) |
           (uint64_t)1 << 63;
}

void source_print(Text *text, const Invocation *call) {
    const Function *function = call->function;
    if (function->op) {
        const Node *node = &function->graph.nodes[0];
        text_printf(text, "{\"op\":\"%s\",\"parameters\":", function->op->name);
        attributes_print(text, function->op, node->attributes, node->attribute_count);
        text_append_string(text, "}");
    } else if (call->version) {
        text_append_string(text, "{");
        program_print_function(text, call->version->program, function);
        text_append_string(text, "}");
    } else {
        const bool is_array = *(const char *)call->steps.bytes == '[';
        if (is_array) text_append_string(text, "{\"steps\":");
        text_append(text, call->steps.bytes, call->steps.size);
        if (is_array) text_append_string(text, "}");
    }
}

static Status import_source(const JsonDocument *document, NetworkFinder finder,
                            Function **function) {
    const char *name = json_string_value(json_object_get(document->root, "op"));
    if (!name) {
        TRY(function_create(function));
        return steps_import(*function, document, json_object_get(document->root, "steps"), finder);
    }
    const Operator *op = operator_find(name);
    if (!op) return fail(STATUS_UNSUPPORTED, "this build has no op \"%.64s\"", name);
    Attributes attributes;
    TRY(attributes_read(&attributes, op,
                        (Parameters){document, json_object_get(document->root, "parameters")}));
    return function_create_for_op(op, attributes.items, attributes.count, function);
}

Status source_read(const char *text, NetworkFinder finder, Function **function) {
    if (starts_with(text, "{\"definition\"")) {
        json_t *record = NULL;
        Status status = json_parse(text, strlen(text), 0, (Meter){0}, &record, NULL);
        if (status == STATUS_OK) status = program_read_function(record, finder, function);
        json_decref(record);
        return status;
    }
    JsonDocument document;
    Status status = json_document_parse_within(&document, text, strlen(text), JSON_NO_LIMITS);
    if (status == STATUS_OK) status = import_source(&document, finder, function);
    json_document_free(&document);
    return status;
}
