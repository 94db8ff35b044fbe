#include "daemon/http/target.h"

#include <ctype.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

static Status percent_decode(char *text) {
    char *to = text;
    for (const char *at = text; *at; at++) {
        if (*at != '%') {
            *to++ = *at;
            continue;
        }
        if (!isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
            return fail(STATUS_BAD_NAME, "a %% in the URL is not followed by two hex digits");
        const char digits[] = {at[1], at[2], '\0'};
        *to = (char)strtol(digits, NULL, 16);
        if (*to++ == '\0') return fail(STATUS_BAD_NAME, "the URL has the control character %%00");
        at += 2;
    }
    *to = '\0';
    return STATUS_OK;
}

Status path_parse(Path *path, char *text) {
    path->count = 0;
    if (*text++ != '/') return fail(STATUS_BAD_REQUEST, "the path must start with a slash");
    for (char *segment = NULL; (segment = strsep(&text, "/"));) {
        if (path->count == MAX_SEGMENTS) return fail(STATUS_NOT_FOUND, "no route has such a path");
        TRY(percent_decode(segment));
        path->segments[path->count++] = segment;
    }
    return STATUS_OK;
}

typedef struct {
    json_t *query;
    Status status;
} QueryReader;

static Status add_argument(QueryReader *reader, char *key, char *value) {
    TRY(percent_decode(key));
    TRY(percent_decode(value));
    if (json_object_get(reader->query, key))
        return fail(STATUS_BAD_PARAMETER, "the query gives \"%.255s\" twice", key);
    if (!reader->query) reader->query = json_object();
    const int result = json_object_set_new_nocheck(reader->query, key, json_string_nocheck(value));
    return result == 0 ? STATUS_OK : fail_out_of_host_memory();
}

static enum MHD_Result visit_argument(void *context, enum MHD_ValueKind kind, const char *key,
                                      const char *value) {
    (void)kind;
    QueryReader *reader = context;
    if (!*key && !value) return MHD_YES;
    char *own_key = strdup(key);
    char *own_value = strdup(value ? value : "");
    reader->status =
        own_key && own_value ? add_argument(reader, own_key, own_value) : fail_out_of_host_memory();
    free(own_key);
    free(own_value);
    return reader->status == STATUS_OK ? MHD_YES : MHD_NO;
}

Status query_parse(struct MHD_Connection *connection, json_t **query) {
    QueryReader reader = {NULL, STATUS_OK};
    MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, visit_argument, &reader);
    *query = reader.query;
    return reader.status;
}
