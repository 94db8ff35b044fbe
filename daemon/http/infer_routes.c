// An inference request's body is JSON, then binary data. Either may be absent.
#include "daemon/http/infer_reply.h"
#include "daemon/http/routes.h"
#include "protocol/element.h"

#include <string.h>

typedef struct {
    Invocation invocation;
    const char *name; // for the reply
    StoredProgram *stored;
    ModelStatistics *statistics; // NULL for /v2/run
    size_t json_bytes;           // UNKNOWN_SIZE: the whole body
    bool is_open;
    bool has_succeeded;
    InferRequest request;
    Program program;
} Inference;

static Status read_json_bytes(const Exchange *exchange, size_t *bytes) {
    const char *length = request_header(exchange, HEADER_LENGTH);
    *bytes = UNKNOWN_SIZE;
    if (!length) return STATUS_OK;
    if (element_parse_string(length, DATATYPE_UINT64, bytes) != STATUS_OK || *bytes == UNKNOWN_SIZE)
        return fail(STATUS_BAD_REQUEST, HEADER_LENGTH " must be a number of bytes");
    return STATUS_OK;
}

static bool is_raw(const Exchange *exchange) {
    size_t json_bytes = 0;
    return read_json_bytes(exchange, &json_bytes) == STATUS_OK && json_bytes == 0;
}

static bool is_parameter(const Inference *inference, const char *key) {
    const Model *model = inference->invocation.model;
    if (starts_with(key, "store.") || starts_with(key, "input.") || strcmp(key, "datatype") == 0 ||
        strcmp(key, "shape") == 0 || strcmp(key, "binary_data_output") == 0)
        return true;
    if (!model || !model->op)
        return step_options_include(key) || strcmp(key, "optimizer") == 0 ||
               strcmp(key, "repeat") == 0;
    for (int i = 0; model->op->parameters[i].name; i++)
        if (strcmp(key, model->op->parameters[i].name) == 0) return true;
    return false;
}

// Triton's clients may send any query. But one that was meant for us must not be lost in silence.
static Status check_query_is_foreign(const Exchange *exchange, const Inference *inference) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(exchange->query, key, value) {
        if (is_parameter(inference, key))
            return fail(STATUS_BAD_PARAMETER,
                        "query parameter \"%.255s\" serves a raw body only; give it in the JSON",
                        key);
    }
    return STATUS_OK;
}

static Status parse_request(Exchange *exchange, Inference *inference) {
    const Text *json = &exchange->json.text;
    const bool has_steps = !inference->invocation.model && !inference->stored;
    if (inference->json_bytes == 0 && has_steps)
        return fail(STATUS_BAD_PROGRAM, "a program's \"steps\" need JSON, and the body is raw");
    if (inference->json_bytes == 0)
        return infer_request_from_query(&inference->request, json_incref(exchange->query),
                                        exchange->body_bytes);
    TRY(check_query_is_foreign(exchange, inference));
    if (json->size == 0 && (inference->invocation.is_flush || inference->stored)) return STATUS_OK;
    return infer_request_parse(&inference->request, has_steps ? REQUEST_PROGRAM : REQUEST_CALL,
                               json->data, json->size, spool_meter(&exchange->json));
}

// A proxy that spreads calls over daemons cannot see into them, and leaves that to this check.
static Status check_may_change_state(const Exchange *exchange, const Program *program) {
    if (program->store_count == 0 && !program->training.optimizer) return STATUS_OK;
    if (!request_header(exchange, STATELESS_HEADER)) return STATUS_OK;
    return fail(STATUS_FORBIDDEN,
                "this call would change state, and has the header " STATELESS_HEADER
                "; behind a proxy, only a tenant that is pinned to a daemon may keep state");
}

static Status open_program(Exchange *exchange, Inference *inference) {
    const size_t body_bytes = exchange->body_bytes;
    inference->is_open = true;
    inference->invocation.binary_bytes =
        body_bytes == UNKNOWN_SIZE ? UNKNOWN_SIZE : body_bytes - exchange->json.text.size;
    TRY(parse_request(exchange, inference));
    TRY(program_open(&inference->program, &inference->invocation, &inference->request));
    return check_may_change_state(exchange, &inference->program);
}

static Status check_json_fits(const Exchange *exchange, const Inference *inference) {
    if (inference->json_bytes == UNKNOWN_SIZE || inference->json_bytes <= exchange->body_bytes)
        return STATUS_OK;
    return fail(STATUS_BAD_REQUEST, HEADER_LENGTH " is %zu, and the body has only %zu bytes",
                inference->json_bytes, exchange->body_bytes);
}

static Status check_wanted(void *exchange) {
    return request_check_wanted(exchange);
}

static Status open_inference(Exchange *exchange, Invocation invocation) {
    Inference *inference = exchange->state;
    invocation.tenant = exchange->tenant;
    invocation.models = &exchange->service->models;
    invocation.may_share = request_may_share(exchange);
    invocation.check_wanted = check_wanted;
    invocation.context = exchange;
    inference->invocation = invocation;
    TRY(read_json_bytes(exchange, &inference->json_bytes));
    TRY(check_json_fits(exchange, inference));
    if (inference->json_bytes == 0) return open_program(exchange, inference);
    return request_expect_json(exchange, min_size(inference->json_bytes, exchange->body_bytes));
}

static Status open_built_in(Exchange *exchange, const char *name, Invocation invocation) {
    Inference *inference = exchange->state;
    const Models *models = &exchange->service->models;
    TRY(models_find(models, name, &invocation.model));
    inference->name = name;
    inference->statistics = &exchange->account->statistics[invocation.model - models->items];
    return open_inference(exchange, invocation);
}

static Status open_call(Exchange *exchange) {
    Inference *inference = exchange->state;
    inference->stored = stored_program_find(exchange->tenant, exchange->name);
    if (!inference->stored) return open_built_in(exchange, exchange->name, (Invocation){0});
    inference->name = exchange->name;
    inference->statistics = &inference->stored->statistics;
    return open_inference(exchange, (Invocation){.stored = inference->stored});
}

static Status open_run(Exchange *exchange) {
    ((Inference *)exchange->state)->name = "run";
    return open_inference(exchange, (Invocation){0});
}

static Status open_step(Exchange *exchange) {
    return open_built_in(exchange, OPTIMIZER_STEP_MODEL, (Invocation){.optimizer = exchange->name});
}

static Status open_flush(Exchange *exchange) {
    return open_built_in(exchange, OPTIMIZER_STEP_MODEL,
                         (Invocation){.optimizer = exchange->name, .is_flush = true});
}

static Status write_inference(Exchange *exchange, const char *bytes, size_t count) {
    Inference *inference = exchange->state;
    size_t taken = 0;
    if (!inference->is_open) {
        taken = min_size(count, inference->json_bytes - exchange->json.text.size);
        TRY(request_append_json(exchange, bytes, taken));
        if (exchange->json.text.size < inference->json_bytes) return STATUS_OK;
        TRY(open_program(exchange, inference));
    }
    return program_write(&inference->program, bytes + taken, count - taken);
}

Status run_inference(Exchange *exchange) {
    Inference *inference = exchange->state;
    Program *program = &inference->program;
    TRY(check_json_fits(exchange, inference));
    if (!inference->is_open) TRY(open_program(exchange, inference));
    const Nanoseconds received = clock_now();
    const Status status = program_run(program);
    exchange->reply.counts_runs = !inference->invocation.model;
    exchange->reply.stopped_part_way = program->completed < program->repeat;
    exchange->reply.completed = program->completed;
    TRY(status);
    const Nanoseconds computed = clock_now();
    TRY(infer_reply_write(&exchange->reply, inference->name, inference->request.id, program));
    const Nanoseconds phases[PHASE_COUNT] = {[PHASE_QUEUE] = program->queued,
                                             [PHASE_INPUT] = received - exchange->start,
                                             [PHASE_INFER] = computed - received - program->queued,
                                             [PHASE_OUTPUT] = clock_now() - computed};
    if (inference->statistics) statistics_add_success(inference->statistics, phases);
    inference->has_succeeded = true;
    return STATUS_OK;
}

static void close_inference(Exchange *exchange) {
    Inference *inference = exchange->state;
    if (inference->statistics && !inference->has_succeeded)
        statistics_add_failure(inference->statistics, clock_now() - exchange->start);
    program_close(&inference->program);
    infer_request_free(&inference->request);
    stored_program_release(inference->stored);
}

#define RECEIVER(open) {sizeof(Inference), is_raw, open, write_inference, close_inference}

const Receiver infer_receiver = RECEIVER(open_call);
const Receiver run_receiver = RECEIVER(open_run);
const Receiver step_receiver = RECEIVER(open_step);
const Receiver flush_receiver = RECEIVER(open_flush);
