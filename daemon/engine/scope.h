// What each name means at one point of a program.
#pragma once

#include "daemon/engine/value.h"

typedef struct {
    UT_hash_handle hh;
    Value *value;
} Binding;

typedef struct {
    Binding *table;
    Binding *bindings;
    size_t count;
} Scope;

// For at most `capacity` names, which outlive it. Close it whatever the result.
Status scope_open(Scope *scope, size_t capacity);
void scope_close(Scope *scope);

// NULL if the name means nothing yet.
Value *scope_find(const Scope *scope, const char *name);
Status scope_bind(Scope *scope, const char *name, Value *value);
