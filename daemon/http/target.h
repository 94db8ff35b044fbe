// A request's path and query. The path is split before it is decoded, so a name may hold a slash.
#pragma once

#include "protocol/status.h"

#include <jansson.h>

struct MHD_Connection;

enum { MAX_SEGMENTS = 8 };

typedef struct {
    const char *segments[MAX_SEGMENTS];
    size_t count;
} Path;

// The segments lie in `text`, which is rewritten.
Status path_parse(Path *path, char *text);

// An object of strings, or NULL if there is no query. Release it whatever the result.
Status query_parse(struct MHD_Connection *connection, json_t **query);
