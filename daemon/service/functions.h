// The functions that a tenant has called lately, kept so that the same call finds the same plans.
#pragma once

#include "daemon/command/function.h"
#include "daemon/store/context.h"
#include "daemon/store/linkage.h"

// A function in use. Zero is none.
typedef struct {
    const Function *function;
    CacheEntry *entry;
} HeldFunction;

Status function_for_op(const Context *context, const Operator *op, const Attribute *attributes,
                       size_t count, HeldFunction *held);

// `source` is the text that it was made from, which begins with no control character.
HeldFunction function_for_source(const Context *context, CacheKey source);
// Takes the function, whatever the result.
Status function_keep(const Context *context, CacheKey source, Function *function,
                     HeldFunction *held);

// Links a function that a source gave. If a model has another file by now, it is let go and
// forgotten, and the source has to be read again.
Status function_link(const Context *context, HeldFunction *held, Linkage *linkage);

void function_release(HeldFunction *held);
