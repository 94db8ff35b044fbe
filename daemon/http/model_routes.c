// Metadata, configuration and statistics, in the forms that Triton gives them; and stored programs.
#include "daemon/engine/stored.h"
#include "daemon/http/routes.h"

// A stored program comes before a built-in of its name.
typedef struct {
    const Model *built_in;
    StoredProgram *stored;
} Found;

typedef void Describer(Exchange *exchange, const Found *found);

static Status describe_found(Exchange *exchange, Describer *describe) {
    Found found = {.stored = stored_program_find(exchange->tenant, exchange->name)};
    if (!found.stored)
        TRY(models_find(&exchange->service->models, exchange->name, &found.built_in));
    describe(exchange, &found);
    stored_program_release(found.stored);
    return STATUS_OK;
}

typedef struct {
    Text *text;
    bool as_config;
    bool are_inputs;
    size_t count;
} PortList;

static PortList begin_ports(Text *text, bool as_config, bool are_inputs) {
    text_printf(text, ",\"%s%s\":[", are_inputs ? "input" : "output", as_config ? "" : "s");
    return (PortList){text, as_config, are_inputs};
}

static void add_port(PortList *list, const char *name, const char *datatype, const Shape *pattern,
                     bool optional) {
    text_append_string(list->text, list->count++ > 0 ? ",{\"name\":" : "{\"name\":");
    text_append_quoted(list->text, name);
    text_printf(list->text,
                list->as_config ? ",\"data_type\":\"TYPE_%s\",\"dims\":%s"
                                : ",\"datatype\":\"%s\",\"shape\":%s",
                datatype, shape_text(pattern).text);
    if (list->as_config && list->are_inputs)
        text_printf(list->text, ",\"optional\":%s", optional ? "true" : "false");
    text_append_string(list->text, "}");
}

// The protocol has no way to say "any float type" or "any rank".
static void add_built_in_ports(PortList *list, const ModelPorts *ports) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a model is stored or built in
    for (int i = 0; i < ports->count; i++) {
        const Port *port = &ports->items[i].port;
        const bool is_index = port->kind == PORT_INDEX || port->kind == PORT_TARGET;
        const char *other = port->kind == PORT_FLAGS ? "BOOL" : "FP32";
        Shape pattern = {port->rank > 0 ? port->rank : 1};
        for (int d = 0; d < pattern.rank; d++) pattern.dims[d] = FREE_DIMENSION;
        add_port(list, port->name, is_index ? "INT64" : other, &pattern, port->optional);
    }
}

static void add_stored_inputs(PortList *list, const InferRequest *definition) {
    for (const RequestInput *input = definition->inputs;
         input < definition->inputs + definition->input_count; input++)
        if (input->source == SOURCE_DECLARED)
            add_port(list, input->name, datatype_name(input->tensor.datatype), &input->tensor.shape,
                     infer_request_gives(definition, input->name));
}

static void add_stored_outputs(PortList *list, const json_t *outputs) {
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const json_t *output = json_array_get(outputs, i);
        const json_t *dims = json_object_get(output, "shape");
        Shape pattern = {0};
        for (size_t d = 0; d < json_array_size(dims); d++)
            pattern_append(&pattern, json_integer_value(json_array_get(dims, d)));
        add_port(list, json_string_value(json_object_get(output, "name")),
                 json_string_value(json_object_get(output, "datatype")), &pattern, false);
    }
}

static void begin_model(Text *text, const char *name) {
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, name);
}

static void describe_ports(Exchange *exchange, const Found *found, bool as_config) {
    Text *text = reply_text(exchange);
    begin_model(text, exchange->name);
    text_printf(text, ",\"platform\":\"tensord\",%s",
                as_config ? "\"backend\":\"tensord\",\"max_batch_size\":0"
                          : "\"versions\":[\"1\"]");
    PortList list = begin_ports(text, as_config, true);
    if (found->stored)
        add_stored_inputs(&list, &found->stored->definition);
    else
        add_built_in_ports(&list, &found->built_in->inputs);
    text_append_string(text, "]");
    list = begin_ports(text, as_config, false);
    if (found->stored)
        add_stored_outputs(&list, found->stored->outputs);
    else
        add_built_in_ports(&list, &found->built_in->outputs);
    text_append_string(text, "]}");
}

static void describe_metadata(Exchange *exchange, const Found *found) {
    describe_ports(exchange, found, false);
}

static void describe_config(Exchange *exchange, const Found *found) {
    describe_ports(exchange, found, true);
}

static void describe_readiness(Exchange *exchange, const Found *found) {
    (void)found;
    begin_model(reply_text(exchange), exchange->name);
    text_append_string(reply_text(exchange), ",\"ready\":true}");
}

Status get_model(Exchange *exchange) {
    return describe_found(exchange, describe_metadata);
}

Status get_model_config(Exchange *exchange) {
    return describe_found(exchange, describe_config);
}

Status get_model_ready(Exchange *exchange) {
    return describe_found(exchange, describe_readiness);
}

static const ModelStatistics *statistics_of(const Exchange *exchange, const Model *model) {
    return &exchange->account->statistics[model - exchange->service->models.items];
}

static void describe_statistics(Exchange *exchange, const Found *found) {
    statistics_print(reply_text(exchange), exchange->name,
                     found->stored ? &found->stored->statistics
                                   : statistics_of(exchange, found->built_in));
}

typedef void Lister(Text *text, const char *name, const ModelStatistics *statistics);

// The built-ins, and then the stored programs.
static void list_all(Exchange *exchange, Lister *list) {
    const Models *models = &exchange->service->models;
    Registry *programs = &exchange->tenant->programs;
    Text *text = reply_text(exchange);
    const size_t start = text->size;
    registry_lock(programs);
    for (const Model *model = models->items; model < models->items + models->count; model++) {
        if (registry_find(programs, model->name)) continue;
        if (text->size > start) text_append_string(text, ",");
        list(text, model->name, statistics_of(exchange, model));
    }
    for (const Slot *slot = programs->slots; slot; slot = slot->hh.next) {
        if (!slot->exists) continue;
        text_append_string(text, ",");
        list(text, slot->name, &((const ProgramSlot *)slot)->program->statistics);
    }
    registry_unlock(programs);
}

Status get_model_statistics(Exchange *exchange) {
    text_append_string(reply_text(exchange), "{\"model_stats\":[");
    if (exchange->name)
        TRY(describe_found(exchange, describe_statistics));
    else
        list_all(exchange, statistics_print);
    text_append_string(reply_text(exchange), "]}");
    return STATUS_OK;
}

static void list_in_index(Text *text, const char *name, const ModelStatistics *statistics) {
    (void)statistics;
    begin_model(text, name);
    text_append_string(text, ",\"version\":\"1\",\"state\":\"READY\"}");
}

Status list_models(Exchange *exchange) {
    text_append_string(reply_text(exchange), "[");
    list_all(exchange, list_in_index);
    text_append_string(reply_text(exchange), "]");
    return STATUS_OK;
}

Status put_model(Exchange *exchange) {
    StoredProgram *stored = NULL;
    TRY(stored_put(exchange->tenant, &exchange->service->models, exchange->name,
                   &exchange->json.text, &stored));
    describe_metadata(exchange, &(Found){.stored = stored});
    stored_program_release(stored);
    return STATUS_OK;
}

Status delete_model(Exchange *exchange) {
    text_append_string(reply_text(exchange), "{}");
    return stored_delete(exchange->tenant, &exchange->service->models, exchange->name);
}

Status get_model_program(Exchange *exchange) {
    StoredProgram *stored = stored_program_find(exchange->tenant, exchange->name);
    if (!stored) return fail(STATUS_NOT_FOUND, "there is no stored program \"%s\"", exchange->name);
    text_append(reply_text(exchange), stored->source.data, stored->source.size);
    stored_program_release(stored);
    return STATUS_OK;
}
