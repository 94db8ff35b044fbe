// Every call that can fail returns a Status, and leaves a sentence for the user in its thread.
#pragma once

// X(constant, code in an error reply, HTTP status)
#define STATUS_CODES(X)                                                                            \
    X(STATUS_OK, "ok", 200)                                                                        \
    X(STATUS_BAD_REQUEST, "bad_request", 400)                                                      \
    X(STATUS_BAD_JSON, "bad_json", 400)                                                            \
    X(STATUS_BAD_NAME, "bad_name", 400)                                                            \
    X(STATUS_BAD_DATA, "bad_data", 400)                                                            \
    X(STATUS_BAD_PARAMETER, "bad_parameter", 400)                                                  \
    X(STATUS_BAD_DATATYPE, "bad_datatype", 400)                                                    \
    X(STATUS_BAD_SHAPE, "bad_shape", 400)                                                          \
    X(STATUS_SHAPE_MISMATCH, "shape_mismatch", 400)                                                \
    X(STATUS_MISSING_INPUT, "missing_input", 400)                                                  \
    X(STATUS_BAD_PROGRAM, "bad_program", 400)                                                      \
    X(STATUS_UNSUPPORTED, "unsupported", 400)                                                      \
    X(STATUS_UNAUTHORIZED, "unauthorized", 401)                                                    \
    X(STATUS_FORBIDDEN, "forbidden", 403)                                                          \
    X(STATUS_NOT_FOUND, "not_found", 404)                                                          \
    X(STATUS_METHOD_NOT_ALLOWED, "method_not_allowed", 405)                                        \
    X(STATUS_TIMEOUT, "timeout", 408)                                                              \
    X(STATUS_CONFLICT, "conflict", 409)                                                            \
    X(STATUS_STEP_MISMATCH, "step_mismatch", 409)                                                  \
    X(STATUS_ALREADY_APPLIED, "already_applied", 409)                                              \
    X(STATUS_PARTLY_APPLIED, "partly_applied", 409)                                                \
    X(STATUS_KEY_REUSED, "key_reused", 409)                                                        \
    X(STATUS_EPOCH_MISMATCH, "epoch_mismatch", 409)                                                \
    X(STATUS_CANCELLED, "cancelled", 409)                                                          \
    X(STATUS_PRECONDITION_FAILED, "precondition_failed", 412)                                      \
    X(STATUS_TOO_LARGE, "too_large", 413)                                                          \
    X(STATUS_UNKNOWN_ENCODING, "unknown_encoding", 415)                                            \
    X(STATUS_BAD_RANGE, "bad_range", 416)                                                          \
    X(STATUS_BAD_GRADIENT, "bad_gradient", 422)                                                    \
    X(STATUS_INTERNAL, "internal", 500)                                                            \
    X(STATUS_STORAGE_FAILED, "storage_failed", 500)                                                \
    X(STATUS_BUSY, "busy", 503)                                                                    \
    X(STATUS_UNAVAILABLE, "unavailable", 503)                                                      \
    X(STATUS_DEVICE_FAILED, "device_failed", 503)                                                  \
    X(STATUS_DISK_FULL, "disk_full", 507)                                                          \
    X(STATUS_OUT_OF_MEMORY, "out_of_memory", 507)

typedef enum {
#define X(constant, code, http) constant,
    STATUS_CODES(X)
#undef X
} Status;

enum { STATUS_COUNT = STATUS_OUT_OF_MEMORY + 1, STATUS_MESSAGE_SIZE = 1024 };

#define PRINTF_LIKE(position) __attribute__((format(printf, (position), (position) + 1)))

// Returns a failure to the caller.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const Status tried = (call);                                                               \
        if (tried != STATUS_OK) return tried;                                                      \
    } while (0)

// Records why, and yields `status`. A macro, so that static analysis sees the value.
#define fail(status, ...) (status_set_message(__VA_ARGS__), (Status)(status))
#define fail_out_of_host_memory() fail(STATUS_OUT_OF_MEMORY, "the host is out of memory")

void status_set_message(const char *format, ...) PRINTF_LIKE(1);
void status_prefix_message(const char *format, ...) PRINTF_LIKE(1);
const char *status_message(void);

// If `status` is a failure, says what it concerns: `input "x": ...`.
static inline Status status_about(Status status, const char *kind, const char *name) {
    if (status != STATUS_OK) status_prefix_message("%s \"%.255s\": ", kind, name);
    return status;
}

// A failure with its sentence, for work that may end on another thread than the one that reports
// it.
typedef struct {
    Status status;
    char message[STATUS_MESSAGE_SIZE];
} Outcome;

void outcome_capture(Outcome *outcome, Status status);
// Makes the sentence this thread's, and returns the status.
Status outcome_report(const Outcome *outcome);

const char *status_code(Status status);
unsigned status_http(Status status);
