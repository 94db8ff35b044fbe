// What the files that write a kernel's source share.
//
// Instruction i is the variable vI, and output i's sum is sI. Where rows are joined, bI has a row's
// vI for each of its elements. A tile is worked on in phases, between which a team waits for its
// rows' reductions.
#pragma once

#include "kernels/jit/source.h"

enum { BEFORE_ROWS = -1 }; // a phase

typedef struct {
    Text *text;
    const Fusion *fusion;
    Form form;
    size_t output_words[MAX_FUSION_OUTPUTS];
    size_t number_words[MAX_INSTRUCTIONS];
    size_t word_count;
    int ready[MAX_INSTRUCTIONS]; // the first phase that can use it
    int phase[MAX_INSTRUCTIONS]; // in which it is computed; a reduction ends with it
    int last_phase;
    bool has_plain_divisors; // in what is being written
} Writer;

#define put(...) text_printf(w->text, __VA_ARGS__)
#define FOR_INSTRUCTIONS(i) for (size_t i = 0; i < w->fusion->instruction_count; i++)
#define FOR_OUTPUTS(i) for (size_t i = 0; i < w->fusion->output_count; i++)

static inline const Instruction *instruction_at(const Writer *w, size_t index) {
    return &w->fusion->instructions[index];
}

static inline OperationKind kind_of(const Writer *w, size_t index) {
    return instruction_at(w, index)->operation.kind;
}

static inline Extent extent_of(const Writer *w, size_t index) {
    return instruction_at(w, index)->extent;
}

static inline const FusionInput *input_of(const Writer *w, size_t load) {
    return &w->fusion->inputs[instruction_at(w, load)->operation.variant];
}

static inline size_t input_word(const Writer *w, size_t load) {
    return (size_t)WORDS_PER_INPUT * instruction_at(w, load)->operation.variant;
}

static inline bool is_packed_load(const Writer *w, size_t index) {
    return kind_of(w, index) == OPERATION_LOAD && extent_of(w, index) == EXTENT_ELEMENT;
}

// All rows share one of these, so it is in the cache, and is loaded only when it is needed.
static inline bool is_column_load(const Writer *w, size_t index) {
    return is_packed_load(w, index) && !w->form.is_flat &&
           input_of(w, index)->access.length == w->fusion->columns;
}

static inline bool is_stream(const Writer *w, size_t index) {
    return is_packed_load(w, index) && input_of(w, index)->access.length == w->fusion->count;
}

// Whether an argument of work on elements is the same for a whole row.
static inline bool is_shared(const Writer *w, size_t index) {
    return extent_of(w, index) == EXTENT_SCALAR || kind_of(w, index) == OPERATION_COPY;
}

static inline bool has_own_rows(const Writer *w, AccessPattern access) {
    return access.inner == w->fusion->columns && access.length == fusion_rows(w->fusion);
}

// Gives each instruction its phase.
void writer_schedule(Writer *w);

const char *pack_type_name(Datatype datatype);
// As what has the extent `reader` sees it.
void put_value(const Writer *w, size_t index, Extent reader);
void put_expression(const Writer *w, size_t index);
// Defines pI, which a formula's expression needs.
void put_parameters(const Writer *w, size_t index);
// A division whose last place does not count.
bool is_quick_quotient(const Writer *w, size_t index);
// Its expression needs dI, the inverted divisors.
bool has_hoisted_divisor(const Writer *w, size_t index);
