// Emits the nodes for a formula in the source, such as "g * sigmoid(x) / (1 + x)". It has numbers,
// names, + - * /, brackets, and calls of ops with their default parameters. No user's text is one.
#pragma once

#include "daemon/graph/builder.h"

typedef struct {
    Builder *builder;
    Datatype datatype; // of the numbers
    ValueId (*look_up)(void *context, const char *name);
    void *context;
} Scope;

ValueId evaluate(const Scope *scope, const char *formula);
