#include "daemon/engine/scope.h"

Status scope_open(Scope *scope, size_t capacity) {
    *scope = (Scope){.bindings = malloc((capacity + 1) * sizeof *scope->bindings)};
    return scope->bindings ? STATUS_OK : fail_out_of_host_memory();
}

void scope_close(Scope *scope) {
    HASH_CLEAR(hh, scope->table);
    free(scope->bindings);
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
static Binding *find(const Scope *scope, const char *name) {
    Binding *binding = NULL;
    HASH_FIND(hh, scope->table, name, strlen(name), binding);
    return binding;
}

Value *scope_find(const Scope *scope, const char *name) {
    const Binding *binding = find(scope, name);
    return binding ? binding->value : NULL;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
Status scope_bind(Scope *scope, const char *name, Value *value) {
    Binding *binding = find(scope, name);
    if (!binding) {
        binding = &scope->bindings[scope->count++];
        HASH_ADD_KEYPTR(hh, scope->table, name, strlen(name), binding);
    }
    binding->value = value;
    return binding->hh.tbl ? STATUS_OK : fail_out_of_host_memory();
}
