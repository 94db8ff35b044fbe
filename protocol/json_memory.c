#include "protocol/json_memory.h"

enum { MALLOC_OVERHEAD = 16 };

typedef struct {
    Meter meter;
    Status status;
} Parse;

// jansson gives its allocator no context. This is set only within json_parse().
static _Thread_local Parse *parse;

// After one failure the rest fail too, which ends the parse before it uses the damaged string.
static void *allocate(size_t bytes) {
    if (!parse) return malloc(bytes);
    if (parse->status == STATUS_OK)
        parse->status = meter_charge(parse->meter, bytes + MALLOC_OVERHEAD);
    if (parse->status != STATUS_OK) return NULL;
    void *memory = malloc(bytes);
    if (!memory) parse->status = fail_out_of_host_memory();
    return memory;
}

void json_watch_memory(void) {
    json_set_alloc_funcs(allocate, free);
}

Status json_parse(const char *text, size_t size, size_t flags, Meter meter, json_t **root,
                  json_error_t *error) {
    Parse current = {meter, STATUS_OK};
    parse = &current;
    *root = json_loadb(text, size, flags, error);
    parse = NULL;
    if (current.status == STATUS_OK) return STATUS_OK;
    json_decref(*root);
    *root = NULL;
    return current.status;
}
