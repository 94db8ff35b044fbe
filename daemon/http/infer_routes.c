// An inference request's body is JSON, then binary data. Either may be absent.
#include "daemon/http/infer_command.h"
#include "daemon/http/infer_reply.h"
#include "daemon/http/routes.h"
#include "daemon/http/slow_log.h"
#include "daemon/job/batching.h"
#include "protocol/element.h"

typedef struct {
    size_t json_bytes; // UNKNOWN_SIZE: the whole body
    bool is_open;
    bool has_succeeded;
    Nanoseconds received; // when the request was whole
    InferCommand command;
    Job job;
} InferState;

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

// A proxy that spreads calls over daemons cannot see into them, and leaves that to this check.
static Status check_may_change_state(const Exchange *exchange, const Job *job) {
    if (!job_changes_state(job) || !request_header(exchange, STATELESS_HEADER)) return STATUS_OK;
    return fail(STATUS_FORBIDDEN,
                "this call would change state, and has the header " STATELESS_HEADER
                "; behind a proxy, only a tenant that is pinned to a daemon may keep state");
}

static Status open_job(Exchange *exchange, InferState *state) {
    state->is_open = true;
    TRY(infer_command_read(&state->command, exchange, state->json_bytes == 0));
    const size_t body_bytes = exchange->body_bytes;
    TRY(batching_open(&state->job, &exchange->context, &state->command.invocation,
                      body_bytes == UNKNOWN_SIZE ? UNKNOWN_SIZE
                                                 : body_bytes - exchange->json.text.size));
    return check_may_change_state(exchange, &state->job);
}

static Status check_json_fits(const Exchange *exchange, const InferState *state) {
    if (state->json_bytes == UNKNOWN_SIZE || state->json_bytes <= exchange->body_bytes)
        return STATUS_OK;
    return fail(STATUS_BAD_REQUEST, HEADER_LENGTH " is %zu, and the body has only %zu bytes",
                state->json_bytes, exchange->body_bytes);
}

static Status open_inference(Exchange *exchange, CallKind kind, const char *name) {
    InferState *state = exchange->state;
    state->command.invocation.model = name;
    state->command.kind = kind;
    if (kind == CALL_STEPS)
        state->command.model.statistics = &exchange->context.tenant->steps_statistics;
    else
        TRY((kind == CALL_MODEL ? model_find : model_find_built_in)(
            exchange->context.tenant, name, exchange->version, &state->command.model));
    TRY(read_json_bytes(exchange, &state->json_bytes));
    TRY(check_json_fits(exchange, state));
    if (state->json_bytes == 0) return open_job(exchange, state);
    return request_expect_json(exchange, min_size(state->json_bytes, exchange->body_bytes));
}

static Status open_call(Exchange *exchange) {
    return open_inference(exchange, CALL_MODEL, exchange->name);
}

static Status open_run(Exchange *exchange) {
    return open_inference(exchange, CALL_STEPS, STEPS_MODEL);
}

static Status open_step(Exchange *exchange) {
    return open_inference(exchange, CALL_STEP, OPTIMIZER_STEP_MODEL);
}

static Status open_flush(Exchange *exchange) {
    return open_inference(exchange, CALL_FLUSH, OPTIMIZER_STEP_MODEL);
}

static Status write_inference(Exchange *exchange, const char *bytes, size_t count) {
    InferState *state = exchange->state;
    size_t taken = 0;
    if (!state->is_open) {
        taken = min_size(count, state->json_bytes - exchange->json.text.size);
        TRY(request_append_json(exchange, bytes, taken));
        if (exchange->json.text.size < state->json_bytes) return STATUS_OK;
        TRY(open_job(exchange, state));
    }
    return job_write(&state->job, bytes + taken, count - taken);
}

Status run_inference(Exchange *exchange) {
    InferState *state = exchange->state;
    const InferCommand *command = &state->command;
    Job *job = &state->job;
    TRY(check_json_fits(exchange, state));
    if (!state->is_open) TRY(open_job(exchange, state));
    const Nanoseconds received = state->received = clock_now();
    batching_run(job);
    exchange->reply.counts_runs = command->kind == CALL_STEPS || command->model.version;
    exchange->reply.stopped_part_way = job->completed < job->repeat;
    exchange->reply.completed = job->completed;
    TRY(outcome_report(&job->outcome));
    const Nanoseconds computed = clock_now();
    TRY(infer_reply_write(&exchange->reply, job));
    const Nanoseconds phases[PHASE_COUNT] = {[PHASE_QUEUE] = job->ticket.queue_time,
                                             [PHASE_INPUT] = received - exchange->start,
                                             [PHASE_INFER] =
                                                 computed - received - job->ticket.queue_time,
                                             [PHASE_OUTPUT] = clock_now() - computed};
    statistics_add_success(command->model.statistics, phases);
    state->has_succeeded = true;
    return STATUS_OK;
}

static void close_inference(Exchange *exchange) {
    InferState *state = exchange->state;
    ModelStatistics *statistics = state->command.model.statistics;
    if (statistics && !state->has_succeeded)
        statistics_add_failure(statistics, clock_now() - exchange->start);
    slow_log_consider(exchange, &state->job, state->received);
    job_close(&state->job);
    infer_command_close(&state->command);
}

#define RECEIVER(open) {sizeof(InferState), is_raw, open, write_inference, close_inference}

const Receiver infer_receiver = RECEIVER(open_call);
const Receiver run_receiver = RECEIVER(open_run);
const Receiver step_receiver = RECEIVER(open_step);
const Receiver flush_receiver = RECEIVER(open_flush);
