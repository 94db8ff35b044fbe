// When a kernel computes each instruction.
#include "kernels/jit/writer.h"

// What has a value for each element takes many registers, so it is computed as late as can be.
static void assign_phases(Writer *w) {
    FOR_INSTRUCTIONS(i) {
        const Instruction *instruction = instruction_at(w, i);
        for (int k = 0; k < instruction->argument_count; k++)
            if (w->ready[instruction->arguments[k]] > w->ready[i])
                w->ready[i] = w->ready[instruction->arguments[k]];
        w->phase[i] = instruction->extent == EXTENT_ELEMENT ? MAX_INSTRUCTIONS : w->ready[i];
        w->ready[i] += operation_reduces(kind_of(w, i));
        if (w->ready[i] > w->last_phase) w->last_phase = w->ready[i];
    }
    FOR_OUTPUTS(i) {
        const size_t source = w->fusion->outputs[i].source;
        if (extent_of(w, source) == EXTENT_ELEMENT) w->phase[source] = w->ready[source];
    }
    for (size_t i = w->fusion->instruction_count; i-- > 0;) {
        const Instruction *instruction = instruction_at(w, i);
        for (int k = 0; k < instruction->argument_count; k++)
            if (w->phase[i] < w->phase[instruction->arguments[k]])
                w->phase[instruction->arguments[k]] = w->phase[i];
    }
}

// A kernel that adds up long rows' columns has few warps to hide a load, and registers for one.
static void hoist_one_load(Writer *w) {
    FOR_INSTRUCTIONS(i) {
        if (!is_column_load(w, i)) continue;
        w->phase[i] = BEFORE_ROWS;
        return;
    }
}

static void hoist_what_rows_share(Writer *w) {
    FOR_INSTRUCTIONS(i) {
        const Instruction *instruction = instruction_at(w, i);
        bool is_hoisted = instruction->extent == EXTENT_ELEMENT &&
                          (kind_of(w, i) != OPERATION_LOAD || is_column_load(w, i));
        for (int k = 0; k < instruction->argument_count; k++)
            is_hoisted &= extent_of(w, instruction->arguments[k]) == EXTENT_SCALAR ||
                          w->phase[instruction->arguments[k]] == BEFORE_ROWS;
        if (is_hoisted) w->phase[i] = BEFORE_ROWS;
    }
}

void writer_schedule(Writer *w) {
    assign_phases(w);
    if (w->form.has_short_rows)
        hoist_what_rows_share(w);
    else if (w->fusion->holds_rows && w->form.has_column_sums)
        hoist_one_load(w);
}
