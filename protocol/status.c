#include "protocol/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *code;
    unsigned http;
} statuses[STATUS_COUNT] = {
#define X(constant, code, http) {code, http},
    STATUS_CODES(X)
#undef X
};

static _Thread_local char message[STATUS_MESSAGE_SIZE];

void status_set_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

void status_prefix_message(const char *format, ...) {
    char cause[sizeof message];
    memcpy(cause, message, sizeof cause);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    strncat(message, cause, sizeof message - strlen(message) - 1);
}

const char *status_message(void) {
    return message;
}

void outcome_capture(Outcome *outcome, Status status) {
    outcome->status = status;
    if (status != STATUS_OK) memcpy(outcome->message, message, sizeof message);
}

Status outcome_report(const Outcome *outcome) {
    if (outcome->status != STATUS_OK) memcpy(message, outcome->message, sizeof message);
    return outcome->status;
}

const char *status_code(Status status) {
    return statuses[status].code;
}

unsigned status_http(Status status) {
    return statuses[status].http;
}
