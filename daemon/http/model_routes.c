// Metadata and configuration, in the forms that Triton gives them; and stored programs.
#include "daemon/http/model_routes.h"

#include "daemon/graph/survey.h"
#include "daemon/http/routes.h"
#include "daemon/import/infer_request.h"
#include "daemon/service/checking.h"
#include "daemon/service/models.h"
#include "daemon/service/stored_programs.h"

#include <inttypes.h>

typedef struct {
    Text *text;
    bool as_config;
    bool are_inputs;
    size_t count;
    bool omits_rows; // as Triton's configuration of a batched model does
} PortList;

static PortList begin_ports(Text *text, bool as_config, bool are_inputs, bool is_batched) {
    text_printf(text, ",\"%s%s\":[", are_inputs ? "input" : "output", as_config ? "" : "s");
    return (PortList){text, as_config, are_inputs, .omits_rows = as_config && is_batched};
}

static void add_port(PortList *list, const char *name, const ValueType *type, bool optional) {
    Shape shape = {0};
    for (int i = list->omits_rows; i < type->shape.rank; i++)
        shape.dims[shape.rank++] = type->shape.dims[i];
    text_append_string(list->text, list->count++ > 0 ? ",{\"name\":" : "{\"name\":");
    text_append_quoted(list->text, name);
    text_printf(list->text,
                list->as_config ? ",\"data_type\":\"TYPE_%s\",\"dims\":%s"
                                : ",\"datatype\":\"%s\",\"shape\":%s",
                datatype_name(type->datatype), shape_text(&shape).text);
    if (list->as_config && list->are_inputs)
        text_printf(list->text, ",\"optional\":%s", optional ? "true" : "false");
    text_append_string(list->text, "}");
}

// The protocol has no way to say "any float type" or "any rank".
static void add_built_in_ports(PortList *list, const Ports *ports) {
    for (size_t i = 0; i < ports->count; i++) {
        const Port *port = &ports->items[i].port;
        ValueType type = {port->kind == PORT_FLAGS ? DATATYPE_BOOL : DATATYPE_FP32,
                          {port->rank > 0 ? port->rank : 1}};
        if (port->kind == PORT_INDEX || port->kind == PORT_TARGET) type.datatype = DATATYPE_INT64;
        for (int d = 0; d < type.shape.rank; d++) type.shape.dims[d] = FREE_DIMENSION;
        add_port(list, port->name, &type, port->optional);
    }
}

// The last mention of a name is its default tensor, if it has one.
static void add_stored_inputs(PortList *list, const Signature *signature) {
    for (size_t i = 0, last = 0; i < signature->defaults.input_count; i++) {
        const RequestInput *input = &signature->defaults.inputs[i];
        if (input->source == SOURCE_DECLARED && names_get(&signature->inputs, input->name, &last))
            add_port(list, input->name, &input->type, last != i);
    }
}

static void add_stored_outputs(PortList *list, const Signature *signature) {
    for (size_t i = 0; i < signature->output_count; i++)
        add_port(list, signature->outputs[i].name, &signature->outputs[i].type, false);
}

static void begin_model(Text *text, const char *name) {
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, name);
}

static void add_parameter(Text *text, const char *name, const char *value) {
    text_separate(text);
    text_printf(text, "\"%s\":{\"string_value\":", name);
    text_append_quoted(text, value);
    text_append_string(text, "}");
}

static void add_masks(Text *text, const Function *function, const JoinSurvey *survey) {
    Text names = {0};
    for (size_t i = 0; survey->longest > 0 && i < function->signature.declared_count; i++)
        if (survey->inputs[i].opening != OPENING_ANY)
            text_printf(&names, "%s%s", names.size > 0 ? "," : "",
                        function->signature.defaults.inputs[i].name);
    if (names.size > 0 && text_status(&names) == STATUS_OK)
        add_parameter(text, "batching_mask", names.data);
    text_free(&names);
}

// Triton's "parameters" are for whatever a back end has to say.
static void describe_survey(Text *text, const Function *function) {
    const JoinSurvey *survey = function->survey;
    if (!survey) return;
    const char *joins = survey->longest > 0 ? "unequal_lengths" : "equal_shapes";
    text_append_string(text, ",\"parameters\":{");
    add_parameter(text, "batching", function->batching.most_rows > 0 ? joins : "none");
    if (survey->obstacle[0]) add_parameter(text, "batching_obstacle", survey->obstacle);
    add_masks(text, function, survey);
    text_append_string(text, "}");
}

static void describe_batching(Text *text, const BatchingOptions *batching) {
    text_printf(text, "\"backend\":\"tensord\",\"max_batch_size\":%zu", batching->most_rows);
    if (batching->most_rows > 0)
        text_printf(text, ",\"dynamic_batching\":{\"max_queue_delay_microseconds\":%" PRId64 "}",
                    batching->delay_microseconds);
}

// `optimizer_step` has neither: its ports are an optimizer's parameters.
void model_describe(Text *text, const char *name, const StoredProgram *stored, const Operator *op,
                    bool as_config) {
    const Signature *signature = stored ? &stored->function->signature : NULL;
    const BatchingOptions batching = stored ? stored->function->batching : (BatchingOptions){0};
    begin_model(text, name);
    text_append_string(text, ",\"platform\":\"tensord\",");
    if (as_config)
        describe_batching(text, &batching);
    else
        text_append_string(text, "\"versions\":[\"1\"]");
    if (as_config && stored) describe_survey(text, stored->function);
    PortList list = begin_ports(text, as_config, true, batching.most_rows > 0);
    if (signature) add_stored_inputs(&list, signature);
    if (op) add_built_in_ports(&list, &op->inputs);
    text_append_string(text, "]");
    list = begin_ports(text, as_config, false, batching.most_rows > 0);
    if (signature) add_stored_outputs(&list, signature);
    if (op) add_built_in_ports(&list, &op->outputs);
    text_append_string(text, "]}");
}

static Status describe_model(Exchange *exchange, bool as_config) {
    FoundModel model;
    TRY(model_find(exchange->context.tenant, exchange->name, &model));
    model_describe(reply_text(exchange), exchange->name, model.stored, model.op, as_config);
    stored_program_release(model.stored);
    return STATUS_OK;
}

Status get_model(Exchange *exchange) {
    return describe_model(exchange, false);
}

Status get_model_config(Exchange *exchange) {
    return describe_model(exchange, true);
}

static Status check_ready(Tenant *tenant, const char *name) {
    FoundModel model;
    TRY(model_find(tenant, name, &model));
    const Status status = model.stored ? stored_check_ready(model.stored) : STATUS_OK;
    stored_program_release(model.stored);
    return status;
}

Status get_model_ready(Exchange *exchange) {
    TRY(check_ready(exchange->context.tenant, exchange->name));
    begin_model(reply_text(exchange), exchange->name);
    text_append_string(reply_text(exchange), ",\"ready\":true}");
    return STATUS_OK;
}

static void append_name(void *names, const char *name, const ModelStatistics *statistics) {
    (void)statistics;
    text_append(names, name, strlen(name) + 1);
}

static void list_in_index(Text *text, Tenant *tenant, const char *name) {
    const Status status = check_ready(tenant, name);
    if (status == STATUS_NOT_FOUND) return;
    text_separate(text);
    begin_model(text, name);
    text_append_string(text, ",\"version\":\"1\",\"state\":");
    text_append_string(text, status == STATUS_OK ? "\"READY\"" : "\"UNAVAILABLE\",\"reason\":");
    if (status != STATUS_OK) text_append_quoted(text, status_message());
    text_append_string(text, "}");
}

// The names are listed first, since a program cannot be checked under its table's mutex.
Status list_models(Exchange *exchange) {
    Tenant *tenant = exchange->context.tenant;
    Text names = {.meter = reply_text(exchange)->meter};
    models_visit(tenant, append_name, &names);
    const Status status = text_status(&names);
    text_append_string(reply_text(exchange), "[");
    for (size_t at = 0; status == STATUS_OK && at < names.size; at += strlen(names.data + at) + 1)
        list_in_index(reply_text(exchange), tenant, names.data + at);
    text_append_string(reply_text(exchange), "]");
    text_free(&names);
    return status;
}

Status put_model(Exchange *exchange) {
    const Text *source = &exchange->json.text;
    TRY(stored_check_put(&exchange->context, exchange->name, source->size));
    Function *function = NULL;
    const Status imported = definition_import((JsonSpan){source->data, source->data + source->size},
                                              spool_meter(&exchange->json), &function);
    if (imported != STATUS_OK) function_destroy(function);
    TRY(imported);
    StoredProgram *stored = NULL;
    TRY(stored_put(&exchange->context, exchange->name, function, source, &stored));
    model_describe(reply_text(exchange), exchange->name, stored, NULL, false);
    stored_program_release(stored);
    return STATUS_OK;
}

Status check_program(Exchange *exchange) {
    const Text *source = &exchange->json.text;
    Function *function = NULL;
    Status status = definition_import((JsonSpan){source->data, source->data + source->size},
                                      spool_meter(&exchange->json), &function);
    if (status == STATUS_OK) status = definition_check(function);
    if (status == STATUS_OK) {
        PortList list = {reply_text(exchange)};
        text_append_string(list.text, "{\"outputs\":[");
        add_stored_outputs(&list, &function->signature);
        text_append_string(list.text, "]}");
    }
    function_destroy(function);
    return status;
}

Status delete_model(Exchange *exchange) {
    text_append_string(reply_text(exchange), "{}");
    return stored_delete(&exchange->context, exchange->name);
}

Status get_model_program(Exchange *exchange) {
    StoredProgram *stored = stored_program_find(exchange->context.tenant, exchange->name);
    if (!stored) return fail(STATUS_NOT_FOUND, "there is no stored program \"%s\"", exchange->name);
    text_append(reply_text(exchange), stored->source.data, stored->source.size);
    stored_program_release(stored);
    return STATUS_OK;
}
