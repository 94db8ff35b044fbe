#include "kernels/jit/launch.h"

#include <math.h>

_Static_assert(sizeof(KernelArguments) <= 4096, "a kernel takes 4 KiB of arguments");

enum {
    WARP = 32,
    PACK_ALIGNMENT = 16,
    HELD_PER_THREAD = LONGEST_HELD_ROW / LARGEST_TEAM,
    LONGEST_SHORT_ROW = 32,
    THREADS_PER_MULTIPROCESSOR = 2048,
};

static void note_outputs(Form *form, const Fusion *fusion, bool *has_halves) {
    for (const FusionOutput *each = fusion->outputs; each < fusion->outputs + fusion->output_count;
         each++) {
        const bool stores = !each->is_sum && each->extent == EXTENT_ELEMENT;
        form->has_totals |= each->is_sum && access_extent(each->access) == EXTENT_SCALAR;
        form->has_column_sums |= each->is_sum && access_extent(each->access) == EXTENT_ELEMENT;
        form->has_row_sums |= output_sums_rows(each);
        form->has_stores |= stores;
        *has_halves |= stores && datatype_is_half(each->datatype);
    }
}

// A thread should wait for 32 bytes or more at once. More packs also share the cost of a trip
// round the loop, or of a row's reductions, until a long formula runs out of registers.
static int pack_count(const Fusion *fusion, const Form *form, size_t streams) {
    enum { SHORT_FORMULA = 20, LONG_FORMULA = 36 };
    const bool is_short = fusion->instruction_count < SHORT_FORMULA;
    const bool is_half = form->lanes == 8;
    if (form->has_short_rows) return HELD_PER_THREAD / 2 / form->lanes;
    if (fusion->holds_rows)
        return HELD_PER_THREAD / form->lanes *
               (is_half && is_short && !form->has_column_sums ? 2 : 1);
    if (fusion->count == 1 || fusion->precision == DATATYPE_FP64 ||
        (fusion->instruction_count > LONG_FORMULA && streams > 1))
        return 1;
    if (form->goes_along && streams == 1 && !is_half) return 4;
    return is_half && streams > 1 && form->has_stores && is_short ? 1 : 2;
}

Form fusion_form(const Fusion *fusion) {
    Form form = {.is_flat = fusion->columns == fusion->count,
                 .has_short_rows = fusion->holds_rows && fusion->columns <= LONGEST_SHORT_ROW};
    bool has_halves = false;
    size_t streams = 0;
    size_t reductions = 0;
    for (size_t i = 0; i < fusion->input_count; i++) {
        if (fusion->inputs[i].access.length < fusion->count) continue;
        has_halves |= datatype_is_half(fusion->inputs[i].datatype);
        streams++;
    }
    for (size_t i = 0; i < fusion->instruction_count; i++)
        reductions += operation_reduces(fusion->instructions[i].operation.kind);
    note_outputs(&form, fusion, &has_halves);
    form.goes_along = !form.is_flat && !fusion->holds_rows && !form.has_column_sums;
    form.prefetches = form.has_column_sums || reductions > 1;
    form.lanes = has_halves ? 8 : 4;
    form.packs = pack_count(fusion, &form, streams);
    const bool needs_large_team = fusion->holds_rows && form.packs * form.lanes == HELD_PER_THREAD;
    form.most_threads = needs_large_team ? LARGEST_TEAM : FLAT_TEAM;
    return form;
}

// Blocks that end soon keep the memory busiest. But each pays for its part of a sum, and a team
// that holds rows may fetch one while it works on another.
static size_t most_blocks(const Fusion *fusion, const Form *form, size_t multiprocessors) {
    if (form->has_column_sums) return multiprocessors * (fusion->holds_rows ? 2 : 4);
    if (fusion->holds_rows) return multiprocessors * (form->most_threads == LARGEST_TEAM ? 32 : 12);
    if (form->has_totals) return multiprocessors * (form->has_stores ? 48 : 24);
    return INT32_MAX;
}

// What a row costs, such as a sum's way across a warp, is spread over several tiles where that
// leaves enough threads.
static size_t tiles_per_piece(const Walk *walk, const Form *form, size_t multiprocessors) {
    const size_t per_thread = (size_t)form->packs * (size_t)form->lanes;
    const size_t share = walk->count / (4 * multiprocessors * THREADS_PER_MULTIPROCESSOR);
    const size_t for_sums = form->lanes == 8 ? MOST_PER_PIECE : MOST_PER_PIECE / 2;
    const size_t wanted = min_size(share, form->has_row_sums ? for_sums : for_sums / 2);
    const size_t in_row = divide_up(walk->columns, per_thread << walk->team_bits);
    return max_size(min_size(wanted / per_thread, in_row), 1);
}

static Walk walk_of(const Fusion *fusion, const Form *form, size_t multiprocessors) {
    const size_t per_thread = (size_t)form->packs * (size_t)form->lanes;
    Walk walk = {fusion->count,
                 .columns = form->is_flat ? FLAT_TEAM * per_thread : fusion->columns};
    walk.rows = divide_up(walk.count, walk.columns);
    const size_t least_team =
        min_size(divide_up(walk.columns, per_thread), form->goes_along ? WARP : form->most_threads);
    while (1U << walk.team_bits < least_team) walk.team_bits++;
    walk.tiles = form->goes_along ? (unsigned)tiles_per_piece(&walk, form, multiprocessors) : 1;
    walk.pieces = (unsigned)divide_up(walk.columns, walk.tiles * per_thread << walk.team_bits);
    return walk;
}

Geometry fusion_geometry(const Fusion *fusion, unsigned multiprocessors) {
    const Form form = fusion_form(fusion);
    const Walk walk = walk_of(fusion, &form, multiprocessors);
    const size_t team = (size_t)1 << walk.team_bits;
    Geometry geometry = {walk, .threads = (unsigned)max_size(team, FLAT_TEAM)};
    const size_t teams = geometry.threads / team;
    const size_t needed = divide_up(walk.rows, teams);
    // The blocks that have the same columns.
    size_t bands = max_size(most_blocks(fusion, &form, multiprocessors) / walk.pieces, 1);
    if (form.has_column_sums) bands = max_size(bands, divide_up(needed, MOST_ROWS_PER_TEAM));
    bands = min_size(bands, needed);
    geometry.blocks =
        form.goes_along ? divide_up(walk.rows * walk.pieces, teams) : bands * walk.pieces;
    geometry.parts = (SumParts){geometry.blocks, bands, walk.pieces * max_size(team / WARP, 1)};
    return geometry;
}

static bool is_aligned(const FusionCall *call) {
    const Fusion *fusion = call->fusion;
    const Form form = fusion_form(fusion);
    uintptr_t addresses = 0;
    for (size_t i = 0; i < fusion->input_count; i++)
        if (access_extent(fusion->inputs[i].access) == EXTENT_ELEMENT)
            addresses |= (uintptr_t)call->inputs[i];
    for (size_t i = 0; i < fusion->output_count; i++)
        if (!fusion->outputs[i].is_sum && fusion->outputs[i].extent == EXTENT_ELEMENT)
            addresses |= (uintptr_t)call->outputs[i];
    return addresses % PACK_ALIGNMENT == 0 &&
           (form.is_flat || fusion->columns % (size_t)form.lanes == 0);
}

static Word number_word(const Fusion *fusion, double number) {
    return fusion->precision == DATATYPE_FP64 ? (Word){.wide = number}
                                              : (Word){.single = (float)number};
}

static Word divisor_word(const Fusion *fusion, double divisor) {
    if (fusion->precision == DATATYPE_FP64) return (Word){.wide = divisor};
    const double weight = exp2(-ceil(log2(divisor)));
    return (Word){.mean = {(float)weight, (float)(divisor * weight)}};
}

static Word *add_numbers(Word *word, const Fusion *fusion, const Operation *operation) {
    const double number = operation->number;
    if (operation->kind == OPERATION_CONSTANT) *word++ = number_word(fusion, number);
    if (operation->kind == OPERATION_SUM) *word++ = divisor_word(fusion, number);
    for (int k = 0; k < MAX_MAP_PARAMETERS; k++)
        if (operation->given >> k & 1) *word++ = number_word(fusion, operation->parameters[k]);
    return word;
}

void fusion_arguments(const FusionCall *call, const Geometry *geometry,
                      KernelArguments *arguments) {
    const Fusion *fusion = call->fusion;
    arguments->walk = geometry->walk;
    arguments->walk.is_aligned = is_aligned(call);
    Word *word = arguments->words;
    for (size_t i = 0; i < fusion->input_count; i++) {
        const AccessPattern access = fusion->inputs[i].access;
        word++->input = call->inputs[i];
        word++->size = access.inner / fusion->columns;
        word++->size = access.inner == 1 ? access.length / fusion->columns : access.length;
    }
    for (size_t i = 0; i < fusion->output_count; i++) {
        const FusionOutput *output = &fusion->outputs[i];
        word++->output =
            output->is_sum ? (char *)call->scratch + fusion_parts_offset(fusion, i, geometry->parts)
                           : call->outputs[i];
        if (output_sums_rows(output)) word++->size = output->access.length;
    }
    for (size_t i = 0; i < fusion->instruction_count; i++)
        word = add_numbers(word, fusion, &fusion->instructions[i].operation);
}
