// Numbers that a user wrote out. They stay text until the node that reads them has settled their
// datatype, since no one type holds them all exactly.
#pragma once

#include "protocol/datatype.h"
#include "protocol/sink.h"

typedef enum {
    NUMBERS_NONE, // the data is binary, or its datatype was stated
    NUMBERS_BOOLEAN,
    NUMBERS_WHOLE,
    NUMBERS_REAL, // whole too, but written as 2.0 is
    NUMBERS_FRACTION,
} NumberKind;

typedef struct Numbers Numbers;

struct Numbers {
    const char *start;
    const char *end;
    NumberKind kind;
    // Sends all `count` of them to the sink.
    Status (*read)(const Numbers *numbers, Datatype datatype, size_t count, Sink sink);
    double constant; // in place of the text, for the one number of a literal that a pass made
};
