// A fusion while fusion builds it.
//
// A term has no place until something needs it: a reduction, a node that does not fuse, or the
// caller. It then joins a group with all that it is computed from and that has no place either.
#pragma once

#include "daemon/graph/terms.h"

enum { MOST_KNOWN_TERMS = 2 * MAX_INSTRUCTIONS };

typedef struct Group Group;

typedef struct {
    Group *group;        // that computes all of it, or NULL
    uint8_t instruction; // there
    Extent extent;       // what it has a value for there: each element, or each row
    uint8_t height;      // above what is given or final; it stops at 255
    bool is_final;       // it is never computed again
    bool is_written;     // by its group
} Placement;

// A term as a group goes through it, and the instruction that gives it.
typedef struct {
    Argument use;
    uint8_t instruction;
    bool is_loaded;
} Known;

struct Group {
    size_t position;    // in the order in which things run
    size_t count;       // of the elements that it walks
    size_t longest_row; // any row's length must divide it
    size_t columns;     // 0 until a reduction has settled it
    Datatype precision; // DATATYPE_NONE while it has only flags
    bool holds_rows;
    size_t number_count;
    size_t sum_count;
    size_t column_sum_count;

    Instruction *instructions;
    size_t instruction_count;
    Known *known;
    size_t known_count;
    Argument *inputs;
    size_t input_count;
    FusionOutput *outputs;
    TermId *output_terms;
    size_t output_count;
};

typedef struct {
    Terms terms;
    Placement *places; // by term
} Placing;

// Tries to compute the term in the group, which runs after all else that it needs. Nothing changes
// unless it `joined`. If it `may_repeat`, it computes cheap terms again, which others then need not
// store.
Status group_try(Placing *placing, Group *group, TermId id, bool may_repeat, bool *joined);
// Whether a group that walks so many elements computes it anew, wherever else it has a place.
bool term_is_light(const Placing *placing, TermId id, size_t count);
// Makes the group that computes it store it. It does nothing for what is in memory anyway.
Status term_store(const Placing *placing, TermId id);
// Adds the node that runs it.
Status group_emit(Graph *graph, const Terms *terms, const Group *group);
void group_free(Group *group);

// How many elements a group walks for the term.
static inline size_t term_domain(const Terms *terms, const Term *term) {
    return operation_reduces(term->operation.kind) ? terms->items[term->arguments[0].term].count
                                                   : term->count;
}

static inline bool term_is_given(const Term *term) {
    return term->operation.kind == OPERATION_LOAD || term->operation.kind == OPERATION_CONSTANT;
}
