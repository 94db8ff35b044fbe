// The state of decoding a program that has steps: its inputs (step_inputs.c), the steps (steps.c),
// and what it keeps (step_outputs.c).
#pragma once

#include "daemon/engine/decoder.h"
#include "daemon/engine/scope.h"

typedef struct {
    const Decoder *decoder;
    const InferRequest *source; // of the steps
    Scope names;
    Scope residents; // by their own names: a tensor has one value, however it is reached
    Scope offered;   // the outputs of a stored program
    unsigned step;   // the one being read
} Reader;

static inline Program *program_of(const Reader *reader) {
    return reader->decoder->program;
}

Status reader_add_resident(Reader *reader, const char *name, Value **value);
void reader_note_read(const Reader *reader, Value *value);
Status reader_bind_inputs(Reader *reader);
Status reader_keep_outputs(Reader *reader);
