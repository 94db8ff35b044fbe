#pragma once

#include "protocol/status.h"

// One line on standard error, after the time. Control characters are replaced.
void log_line(const char *format, ...) PRINTF_LIKE(1);
