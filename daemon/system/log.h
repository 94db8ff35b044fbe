#pragma once

#include "protocol/status.h"

#include <stdbool.h>

// Before any thread starts.
void log_as_json(bool as_json);

// One line on standard error, after the time. Control characters are replaced.
void log_line(const char *format, ...) PRINTF_LIKE(1);
