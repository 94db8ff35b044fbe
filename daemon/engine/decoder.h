// What decode.c and steps.c share.
#pragma once

#include "daemon/engine/program.h"

typedef struct {
    Program *program;
    const Invocation *invocation;
    InferRequest *request;
} Decoder;

// Allocates the program's arrays, for at most so many of each.
Status decoder_make_room(const Decoder *decoder, size_t values, size_t steps, size_t results,
                         size_t stores);

Status decoder_add_input(const Decoder *decoder, const RequestInput *input, Value **added);
// Adds a step with a value for each output, and no inputs yet.
Step *decoder_add_step(const Decoder *decoder, const Model *model, unsigned number);
Result *decoder_add_result(const Decoder *decoder, Value *value, const char *name);
Status decoder_add_listed_result(const Decoder *decoder, Value *value, const RequestOutput *output);
Status decoder_add_store(const Decoder *decoder, Value *value, const char *name);

Status fail_given_twice(const char *input);
// A raw body is the one required input that no parameter binds. `unbound` lists `count` of those.
Status check_one_unbound(const NameList *unbound, int count);

Status decode_steps(const Decoder *decoder);
