// Metadata and configuration, in the forms that Triton gives them; and versions.
#include "daemon/http/model_routes.h"

#include "daemon/graph/survey.h"
#include "daemon/http/routes.h"
#include "daemon/import/infer_request.h"
#include "daemon/service/checking.h"
#include "daemon/service/models.h"
#include "daemon/service/repository.h"
#include "daemon/service/versions.h"
#include "daemon/store/linking.h"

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
    const char *joins = survey && survey->longest > 0 ? "unequal_lengths" : "equal_shapes";
    text_append_string(text, ",\"parameters\":{");
    add_parameter(text, "batching", function->batching.most_rows > 0 ? joins : "none");
    if (survey && survey->obstacle[0]) add_parameter(text, "batching_obstacle", survey->obstacle);
    if (survey) add_masks(text, function, survey);
    text_append_string(text, "}");
}

static void describe_batching(Text *text, const BatchingOptions *batching) {
    text_printf(text, "\"backend\":\"tensord\",\"max_batch_size\":%zu", batching->most_rows);
    if (batching->most_rows > 0)
        text_printf(text, ",\"dynamic_batching\":{\"max_queue_delay_microseconds\":%" PRId64 "}",
                    batching->delay_microseconds);
}

static void describe_versions(Text *text, const Model *model, const ModelVersion *version) {
    text_append_string(text, model ? "\"versions\":[" : "\"versions\":[\"1\"");
    for (size_t i = 0; model && i < model->version_count; i++) {
        text_separate(text);
        text_printf(text, "\"%" PRIu64 "\"", model->versions[i]->number);
    }
    text_append_string(text, "]");
    if (!model || !model->file) return;
    adapter_print(text, model);
    text_printf(text, ",\"precision\":\"%s\",\"weights\":[",
                precision_name(version->linkage.links[0].file->terms.precision));
    for (size_t i = 0; i < model_weight_count(model); i++) {
        text_separate(text);
        text_append_quoted(text, model->weights[i]->slot.name);
    }
    text_append_string(text, "],\"parameter_names\":[");
    for (size_t i = 0; i < model_weight_count(model); i++) {
        text_separate(text);
        text_append_quoted(text, parameter_name(&model->file->network->tensors[i]));
    }
    text_append_string(text, "]");
}

// What is described: a version of a model, or an op. `optimizer_step` is neither, and has no ports
// of its own: they are an optimizer's parameters.
typedef struct {
    const char *name;
    const Model *model;
    const ModelVersion *version;
    const Operator *op;
} Described;

static void describe(Text *text, const Described *described, bool as_config) {
    const ModelVersion *version = described->version;
    const Operator *op = described->op;
    const Function *function = NULL;
    if (version)
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a live one is a program's
        function = version_is_live(version) ? version->program->function : version->function;
    const Signature *signature = function ? &function->signature : NULL;
    const BatchingOptions batching = function ? function->batching : (BatchingOptions){0};
    begin_model(text, described->name);
    text_append_string(text, ",\"platform\":\"tensord\",");
    if (as_config)
        describe_batching(text, &batching);
    else
        describe_versions(text, described->model, version);
    if (as_config && function) describe_survey(text, function);
    PortList list = begin_ports(text, as_config, true, batching.most_rows > 0);
    if (signature) add_stored_inputs(&list, signature);
    if (op) add_built_in_ports(&list, &op->inputs);
    text_append_string(text, "]");
    list = begin_ports(text, as_config, false, batching.most_rows > 0);
    if (signature) add_stored_outputs(&list, signature);
    if (op) add_built_in_ports(&list, &op->outputs);
    text_append_string(text, "]}");
}

void model_describe(Text *text, const char *name, const Model *model) {
    describe(text, &(Described){name, model, model_newest(model)}, false);
}

void model_describe_publication(Text *text, const char *name, const Model *model) {
    (void)name;
    text_printf(text, "{\"version\":\"%" PRIu64 "\"}", model_newest(model)->number);
}

static Status describe_model(Exchange *exchange, bool as_config) {
    Tenant *tenant = exchange->context.tenant;
    const char *name = exchange->name;
    FoundModel found = {0};
    TRY(model_find(tenant, name, exchange->version, &found));
    // A program's outputs follow its models. One that cannot be called keeps those that it had.
    if (found.version) (void)found_model_link(&found, name);
    // A program is not examined again at a start, and so has no survey until it is checked.
    if (as_config && found.function && found.function->batching.most_rows > 0 &&
        !found.function->survey)
        (void)model_check_ready(tenant, name, exchange->version);
    registry_lock(&tenant->models);
    const Model *model = found.version ? tenant_model(tenant, name) : NULL;
    const bool has_gone = found.version && (!model || !model->file != !!found.version->program);
    if (!has_gone)
        describe(reply_text(exchange), &(Described){name, model, found.version, found.op},
                 as_config);
    registry_unlock(&tenant->models);
    found_model_release(&found);
    return has_gone ? fail_no_model(name) : STATUS_OK;
}

Status model_read_format(const Exchange *exchange, bool *is_onnx) {
    const char *format = request_query(exchange, "format");
    *is_onnx = format != NULL;
    if (!format || strcmp(format, "onnx") == 0) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "unknown format \"%.64s\"; known: onnx", format);
}

Status get_model(Exchange *exchange) {
    bool is_onnx = false;
    TRY(model_read_format(exchange, &is_onnx));
    return is_onnx ? model_export(exchange) : describe_model(exchange, false);
}

Status get_model_config(Exchange *exchange) {
    return describe_model(exchange, true);
}

Status get_model_ready(Exchange *exchange) {
    TRY(model_check_ready(exchange->context.tenant, exchange->name, exchange->version));
    begin_model(reply_text(exchange), exchange->name);
    text_append_string(reply_text(exchange), ",\"ready\":true}");
    return STATUS_OK;
}

// Its version's number, and then its name.
static void append_to_list(void *list, const char *name, const ModelVersion *version,
                           const ModelStatistics *statistics) {
    (void)statistics;
    const uint64_t number = version ? version->number : LIVE_VERSION;
    text_append(list, &number, sizeof number);
    text_append(list, name, strlen(name) + 1);
}

// Returns the next in the list.
static const char *list_in_index(Text *text, Tenant *tenant, const char *listed, bool only_ready) {
    uint64_t number = 0;
    memcpy(&number, listed, sizeof number);
    const char *name = listed + sizeof number;
    const Status status = model_check_ready(tenant, name, number);
    if (only_ready ? status == STATUS_OK : status != STATUS_NOT_FOUND) {
        text_separate(text);
        begin_model(text, name);
        text_printf(text, ",\"version\":\"%" PRIu64 "\",\"state\":%s", number,
                    status == STATUS_OK ? "\"READY\"" : "\"UNAVAILABLE\",\"reason\":");
        if (status != STATUS_OK) text_append_quoted(text, status_message());
        text_append_string(text, "}");
    }
    return name + strlen(name) + 1;
}

// As in Triton, these have no version. A folder that cannot be read is reported by `load`.
static void list_unloaded_files(Text *text, Tenant *tenant, const char *repository) {
    Text names = {.meter = text->meter};
    (void)repository_list(repository, &names);
    for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1) {
        if (model_check_ready(tenant, names.data + at, NEWEST_VERSION) != STATUS_NOT_FOUND)
            continue;
        text_separate(text);
        begin_model(text, names.data + at);
        text_append_string(
            text,
            ",\"state\":\"UNAVAILABLE\",\"reason\":\"it is in the repository, and not loaded\"}");
    }
    text_free(&names);
}

static Status read_only_ready(Exchange *exchange, bool *only_ready) {
    if (exchange->json.text.size == 0) return STATUS_OK;
    TRY(request_parse_json(exchange));
    const json_t *ready = json_member(exchange->document.root, "ready");
    if (!ready) return STATUS_OK;
    return status_about(json_document_scalar(&exchange->document, ready, DATATYPE_BOOL, only_ready),
                        "key", "ready");
}

// The names are listed first, since a program cannot be checked under its table's mutex.
Status list_models(Exchange *exchange) {
    bool only_ready = false;
    TRY(read_only_ready(exchange, &only_ready));
    Tenant *tenant = exchange->context.tenant;
    Text list = {.meter = reply_text(exchange)->meter};
    models_visit(tenant, append_to_list, &list);
    const Status status = text_status(&list);
    text_append_string(reply_text(exchange), "[");
    for (const char *at = list.data; status == STATUS_OK && at < list.data + list.size;)
        at = list_in_index(reply_text(exchange), tenant, at, only_ready);
    const char *repository = exchange->service->options->model_repository;
    if (repository && !only_ready) list_unloaded_files(reply_text(exchange), tenant, repository);
    text_append_string(reply_text(exchange), "]");
    text_free(&list);
    return status;
}

Status check_program(Exchange *exchange) {
    const Text *source = &exchange->json.text;
    Function *function = NULL;
    Status status = definition_import((JsonSpan){source->data, source->data + source->size},
                                      spool_meter(&exchange->json),
                                      tenant_network_finder(exchange->context.tenant), &function);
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

Status publish_model(Exchange *exchange) {
    if (exchange->version != NEWEST_VERSION)
        return fail(STATUS_NOT_FOUND, "no route has this path");
    TRY(model_check_name(exchange->context.tenant, exchange->name));
    return model_publish(&exchange->context, exchange->name, NULL,
                         (ModelView){reply_text(exchange), model_describe_publication});
}

Status delete_model(Exchange *exchange) {
    Context *context = &exchange->context;
    TRY(model_check_name(context->tenant, exchange->name));
    text_append_string(reply_text(exchange), "{}");
    return exchange->version == NEWEST_VERSION
               ? model_delete(context, exchange->name)
               : model_delete_version(context, exchange->name, exchange->version);
}

Status get_model_program(Exchange *exchange) {
    FoundModel found = {0};
    Status status = model_find(exchange->context.tenant, exchange->name, exchange->version, &found);
    const StoredProgram *program = found.version ? found.version->program : NULL;
    if (program)
        text_append(reply_text(exchange), program->source.data, program->source.size);
    else if (status == STATUS_OK || exchange->version == NEWEST_VERSION)
        status = fail(STATUS_NOT_FOUND, "there is no stored program \"%s\"", exchange->name);
    found_model_release(&found);
    return status;
}
