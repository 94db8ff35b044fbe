#include "daemon/system/log.h"

#include "protocol/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static bool is_json;

void log_as_json(bool as_json) {
    is_json = as_json;
}

void log_line(const char *format, ...) {
    char line[2 * STATUS_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++)
        if (iscntrl((unsigned char)*at)) *at = '?';

    const time_t now = time(NULL);
    struct tm utc;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &utc));
    if (!is_json) {
        fprintf(stderr, "%s %s\n", stamp, line);
        return;
    }
    Text quoted = {0};
    text_append_quoted(&quoted, line);
    fprintf(stderr, "{\"time\":\"%s\",\"message\":%s}\n", stamp,
            quoted.failed ? "null" : quoted.data);
    text_free(&quoted);
}
