#include "protocol/json_memory.h"

#include <stdbool.h>

static _Thread_local bool is_parsing;
static _Thread_local bool has_run_out;

// After one failure the rest fail too, which ends the parse before it uses the damaged string.
static void *allocate(size_t bytes) {
    void *memory = has_run_out ? NULL : malloc(bytes);
    has_run_out = is_parsing && !memory;
    return memory;
}

void json_watch_memory(void) {
    json_set_alloc_funcs(allocate, free);
}

Status json_parse(const char *text, size_t size, size_t flags, json_t **root, json_error_t *error) {
    is_parsing = true;
    *root = json_loadb(text, size, flags, error);
    is_parsing = false;
    if (!has_run_out) return STATUS_OK;
    has_run_out = false;
    json_decref(*root);
    *root = NULL;
    return fail_out_of_host_memory();
}
