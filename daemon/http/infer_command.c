#include "daemon/http/infer_command.h"

#include "daemon/import/gradient_table.h"
#include "daemon/import/step_options.h"
#include "daemon/import/steps.h"
#include "daemon/service/gradient_table.h"
#include "daemon/store/linking.h"

static bool is_parameter(const InferCommand *command, const char *key) {
    const Operator *op = command->model.op;
    if (starts_with(key, "store.") || starts_with(key, "input.") || strcmp(key, "datatype") == 0 ||
        strcmp(key, "shape") == 0 || strcmp(key, "profile") == 0 ||
        strcmp(key, "binary_data_output") == 0)
        return true;
    if (!op) return step_options_include(key);
    for (int i = 0; op->parameters[i].name; i++)
        if (strcmp(key, op->parameters[i].name) == 0) return true;
    return false;
}

// Triton's clients may send any query. But one that was meant for us must not be lost in silence.
static Status check_query_is_foreign(const InferCommand *command, const Exchange *exchange) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(exchange->query, key, value) {
        if (is_parameter(command, key))
            return fail(STATUS_BAD_PARAMETER,
                        "query parameter \"%.255s\" serves a raw body only; give it in the JSON",
                        key);
    }
    return STATUS_OK;
}

static JsonSpan json_of(const Exchange *exchange) {
    const Text *json = &exchange->json.text;
    return (JsonSpan){json->data, json->data + json->size};
}

static Status read_steps(InferCommand *command, const Context *context, CacheKey source) {
    const InferRequest *request = &command->request;
    Function *function = NULL;
    Status status = function_create(&function);
    if (status == STATUS_OK)
        status = steps_import(function, &request->document, request->steps,
                              tenant_network_finder(context->tenant));
    if (status != STATUS_OK) function_destroy(function);
    TRY(status);
    TRY(function_keep(context, source, function, &command->held));
    return function_link(context, &command->held, &command->model.linkage);
}

// Steps that have come before, to the byte, are not read again unless a model of theirs has
// another file.
static Status read_program(InferCommand *command, Exchange *exchange) {
    const JsonSpan json = json_of(exchange);
    const JsonSpan steps = json.start ? json_find_member(json.start, "\"steps\"") : (JsonSpan){0};
    const CacheKey source = {steps.start, (size_t)(steps.end - steps.start)};
    InferRequest *request = &command->request;
    // The name "steps" may be spelt with escapes, which only the parser sees through.
    command->invocation.steps =
        steps.start ? source : (CacheKey){json.start, (size_t)(json.end - json.start)};
    command->held = function_for_source(&exchange->context, source);
    TRY(infer_request_parse(request, REQUEST_PROGRAM, json,
                            command->held.function ? steps : (JsonSpan){0},
                            spool_meter(&exchange->json)));
    const bool was_known = command->held.function != NULL;
    if (was_known) TRY(function_link(&exchange->context, &command->held, &command->model.linkage));
    if (was_known && !command->held.function) {
        infer_request_free(request);
        TRY(infer_request_parse(request, REQUEST_PROGRAM, json, (JsonSpan){0},
                                spool_meter(&exchange->json)));
    }
    while (!command->held.function) TRY(read_steps(command, &exchange->context, source));
    return STATUS_OK;
}

static Status read_request(InferCommand *command, Exchange *exchange, bool is_raw) {
    if (is_raw && command->kind == CALL_STEPS)
        return fail(STATUS_BAD_PROGRAM, "a program's \"steps\" need JSON, and the body is raw");
    if (is_raw)
        return infer_request_from_query(&command->request, json_incref(exchange->query),
                                        exchange->body_bytes);
    TRY(check_query_is_foreign(command, exchange));
    if (command->kind == CALL_STEPS) return read_program(command, exchange);
    if (exchange->json.text.size == 0 && (command->kind == CALL_FLUSH || command->model.version))
        return STATUS_OK;
    return infer_request_parse(&command->request, REQUEST_CALL, json_of(exchange), (JsonSpan){0},
                               spool_meter(&exchange->json));
}

static Status read_step_options(InferCommand *command, const Exchange *exchange) {
    InferRequest *request = &command->request;
    StepOptions *options = &request->inference.options;
    const bool is_named_by_path = command->kind != CALL_MODEL;
    if (is_named_by_path) options->optimizer = exchange->name;
    // The document keeps it alive.
    json_t *gradients = json_member(request->parameters, GRADIENT_TABLE_KEY);
    json_object_del(request->parameters, GRADIENT_TABLE_KEY);
    TRY(step_options_read(options, infer_request_parameters(request),
                          is_named_by_path ? TAKES_UPDATE : TAKES_UPDATE | TAKES_OPTIMIZER));
    if (!gradients) return STATUS_OK;
    GradientTable table = {0};
    TRY(status_about(
        gradient_table_import(&table, &request->document, gradients, &command->gradients),
        "parameter", GRADIENT_TABLE_KEY));
    return gradient_table_expand(&exchange->context, &table, request->document.limits.meter,
                                 &command->gradients, &request->inference);
}

// An op's parameters are part of its function. Any other's are options.
static Status read_parameters(InferCommand *command, const Exchange *exchange) {
    FoundModel *model = &command->model;
    const Operator *op = model->op;
    if (model->version) TRY(found_model_link(model, exchange->name));
    if (op) {
        Attributes attributes;
        TRY(attributes_read(&attributes, op, infer_request_parameters(&command->request)));
        TRY(function_for_op(&exchange->context, op, attributes.items, attributes.count,
                            &command->held));
    }
    const Function *function = model->version ? model->function : command->held.function;
    command->invocation.function = function;
    if (!function) return read_step_options(command, exchange);
    command->invocation.linkage = &model->linkage;
    return op ? STATUS_OK : infer_request_read_options(&command->request, function);
}

Status infer_command_read(InferCommand *command, Exchange *exchange, bool is_raw) {
    Invocation *invocation = &command->invocation;
    invocation->request = &command->request.inference;
    invocation->is_flush = command->kind == CALL_FLUSH;
    invocation->version = command->model.version;
    invocation->wants_newest = exchange->version == NEWEST_VERSION;
    if (command->model.statistics) invocation->tally = &command->model.statistics->tally;
    TRY(read_request(command, exchange, is_raw));
    invocation->id = command->request.id;
    TRY(read_parameters(command, exchange));
    return is_raw ? infer_request_name_raw_input(&command->request, command->invocation.function)
                  : STATUS_OK;
}

void infer_command_close(InferCommand *command) {
    infer_request_free(&command->request);
    pool_free(&command->gradients);
    function_release(&command->held);
    found_model_release(&command->model);
}
