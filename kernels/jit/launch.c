#include "kernels/jit/launch.h"

#include <math.h>

_Static_assert(sizeof(KernelArguments) <= 4096, "a kernel takes 4 KiB of arguments");

enum {
    WARP = 32,
    PACK_ALIGNMENT = 16,
    HELD_PER_THREAD = LONGEST_HELD_ROW / LARGEST_TEAM,
    LONGEST_SHORT_ROW = 32,
    THREADS_PER_MULTIPROCESSOR = 2048,
    // In instructions.
    SHORT_FORMULA = 20,
    LONG_FORMULA = 36,
    LONGEST_TO_COPY = 48,
    LONGEST_FOR_FOUR_BLOCKS = 48,
    LONGEST_FOR_THREE_BLOCKS = 72,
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

static bool is_long(const Fusion *fusion) {
    return fusion->instruction_count > LONG_FORMULA;
}

// Left to itself, the compiler takes so many registers for these that too few warps hide each
// other's waits. With fewer, a longer formula would spill, and so would joined rows of FP32.
static unsigned least_blocks(const Fusion *fusion, const Form *form) {
    const size_t length = fusion->instruction_count;
    if (fusion->precision == DATATYPE_FP64) return 0;
    if (form->goes_along && form->has_row_sums && is_long(fusion))
        return length <= LONGEST_FOR_FOUR_BLOCKS ? 4 : 0;
    if (form->has_short_rows && form->has_column_sums && (form->lanes == 8 || !form->joins_rows))
        return length <= LONGEST_FOR_THREE_BLOCKS ? 3 : 0;
    return 0;
}

// A thread should wait for 32 bytes or more at once. More packs also share the cost of a trip
// round the loop, or of a row's reductions, until a long formula runs out of registers.
static int pack_count(const Fusion *fusion, const Form *form, size_t streams) {
    const bool is_short = fusion->instruction_count < SHORT_FORMULA;
    const bool is_half = form->lanes == 8;
    if (form->has_short_rows) return form->least_blocks > 0 ? 1 : HELD_PER_THREAD / 2 / form->lanes;
    if (fusion->holds_rows)
        return HELD_PER_THREAD / form->lanes *
               (is_half && is_short && !form->has_column_sums ? 2 : 1);
    if (fusion->count == 1 || fusion->precision == DATATYPE_FP64 ||
        (is_long(fusion) && streams > 1 && form->least_blocks == 0))
        return 1;
    if (form->goes_along && streams == 1 && !is_half && form->least_blocks == 0) return 4;
    return is_half && streams > 1 && form->has_stores && is_short ? 1 : 2;
}

// Whether a block that holds rows goes on to others, which spreads the cost of its start and end.
static bool blocks_stay(const Form *form) {
    return form->has_short_rows || form->has_totals || form->has_column_sums;
}

// A prefetch pays where a thread computes for long between its loads.
static bool prefetches(const Fusion *fusion, const Form *form) {
    size_t reductions = 0;
    for (size_t i = 0; i < fusion->instruction_count; i++)
        reductions += operation_reduces(fusion->instructions[i].operation.kind);
    if (form->goes_along) return is_long(fusion) && form->has_row_sums && form->lanes == 4;
    return form->has_column_sums || (reductions > 1 && blocks_stay(form)) ||
           (form->joins_rows && form->lanes == 8);
}

static Form form_of(const Fusion *fusion, bool is_twin) {
    Form form = {.is_flat = fusion->columns == fusion->count,
                 .has_short_rows = fusion->holds_rows && fusion->columns <= LONGEST_SHORT_ROW};
    bool has_halves = false;
    size_t streams = 0;
    for (size_t i = 0; i < fusion->input_count; i++) {
        if (fusion->inputs[i].access.length < fusion->count) continue;
        has_halves |= datatype_is_half(fusion->inputs[i].datatype);
        streams++;
    }
    note_outputs(&form, fusion, &has_halves);
    form.lanes = has_halves ? 8 : 4;
    const bool has_whole_packs = fusion->columns % (size_t)form.lanes == 0;
    form.joins_rows = form.has_short_rows && has_whole_packs == is_twin;
    form.goes_along = !form.is_flat && !fusion->holds_rows && !form.has_column_sums;
    form.prefetches = prefetches(fusion, &form);
    form.may_branch = form.goes_along && fusion->instruction_count <= LONGEST_TO_COPY;
    form.least_blocks = least_blocks(fusion, &form);
    form.packs = pack_count(fusion, &form, streams);
    const bool needs_large_team = fusion->holds_rows && form.packs * form.lanes == HELD_PER_THREAD;
    form.most_threads = needs_large_team ? LARGEST_TEAM : FLAT_TEAM;
    return form;
}

Form fusion_form(const Fusion *fusion) {
    return form_of(fusion, false);
}

Form fusion_twin_form(const Fusion *fusion) {
    return form_of(fusion, true);
}

// Blocks that end soon keep the memory busiest. But each pays for its part of a sum.
static size_t most_blocks(const Fusion *fusion, const Form *form, size_t multiprocessors) {
    if (form->has_column_sums)
        return multiprocessors * (fusion->holds_rows ? max_size(form->least_blocks, 2) : 4);
    if (fusion->holds_rows && blocks_stay(form))
        return multiprocessors * (form->most_threads == LARGEST_TEAM ? 32 : 12);
    if (form->has_totals) return multiprocessors * (form->has_stores ? 48 : 24);
    return INT32_MAX;
}

// The blocks that have the same columns. With `needed` of them, each would go round its loop once.
static size_t band_count(const Form *form, size_t wanted, size_t needed) {
    const size_t least = form->has_column_sums ? divide_up(needed, MOST_ROWS_PER_TEAM) : 1;
    return min_size(round_up(least, max_size(wanted, 1)), needed);
}

// What a row costs, such as a sum's way across a warp, is spread over several tiles where that
// leaves enough threads. A long formula has the most sums, and needs the fewest threads.
static size_t tiles_per_piece(const Fusion *fusion, const Form *form, size_t team,
                              size_t multiprocessors) {
    const size_t per_thread = (size_t)form->packs * (size_t)form->lanes;
    const size_t threads = (is_long(fusion) ? 1 : 4) * multiprocessors * THREADS_PER_MULTIPROCESSOR;
    const bool is_light = form->lanes == 4 && !is_long(fusion);
    const size_t for_sums = is_light ? MOST_PER_PIECE / 2 : MOST_PER_PIECE;
    const size_t otherwise = is_light && !form->has_totals ? for_sums / 4 : for_sums / 2;
    const size_t wanted =
        min_size(fusion->count / threads, form->has_row_sums ? for_sums : otherwise);
    const size_t in_row = divide_up(fusion->columns, per_thread * team);
    // With pieces of unequal lengths, some of a block's warps would be idle.
    return divide_up(in_row, divide_up(in_row, max_size(wanted / per_thread, 1)));
}

static Walk walk_of(const Fusion *fusion, const Form *form, size_t multiprocessors) {
    const size_t per_thread = (size_t)form->packs * (size_t)form->lanes;
    Walk walk = {fusion->count, .columns = form->is_flat ? FLAT_TEAM * per_thread : fusion->columns,
                 .tiles = 1};
    walk.rows = divide_up(walk.count, walk.columns);
    const size_t least_team =
        min_size(divide_up(walk.columns, per_thread), form->goes_along ? WARP : form->most_threads);
    while (1U << walk.team_bits < least_team) walk.team_bits++;
    if (form->goes_along)
        walk.tiles =
            (unsigned)tiles_per_piece(fusion, form, (size_t)1 << walk.team_bits, multiprocessors);
    walk.pieces = (unsigned)divide_up(walk.columns, walk.tiles * per_thread << walk.team_bits);
    return walk;
}

static Geometry team_geometry(const Fusion *fusion, const Form *form, size_t multiprocessors) {
    Walk walk = walk_of(fusion, form, multiprocessors);
    const size_t team = (size_t)1 << walk.team_bits;
    // A block's room is free only when all its teams have ended.
    const size_t least_threads =
        fusion->holds_rows && !blocks_stay(form) ? FLAT_TEAM / 4 : FLAT_TEAM;
    const size_t threads = max_size(team, least_threads);
    const size_t teams = threads / team;
    const size_t bands = band_count(form, most_blocks(fusion, form, multiprocessors) / walk.pieces,
                                    divide_up(walk.rows, teams));
    const size_t blocks =
        form->goes_along ? divide_up(walk.rows * walk.pieces, teams) : bands * walk.pieces;
    walk.step = bands * teams;
    return (Geometry){
        walk, blocks, (unsigned)threads, {blocks, bands, walk.pieces * max_size(team / WARP, 1)}};
}

// A thread stands for each row, and every tile begins with a whole pack.
static Geometry joined_geometry(const Fusion *fusion, const Form *form, size_t multiprocessors) {
    const size_t room = FLAT_TEAM * (size_t)form->packs * (size_t)form->lanes;
    const size_t fitting = min_size(room / fusion->columns, FLAT_TEAM);
    const size_t tile_rows = fitting - fitting % (size_t)form->lanes;
    const size_t blocks = band_count(form, most_blocks(fusion, form, multiprocessors),
                                     divide_up(fusion_rows(fusion), tile_rows));
    const Walk walk = {fusion->count,
                       fusion_rows(fusion),
                       fusion->columns,
                       blocks * tile_rows,
                       .pieces = 1,
                       .tiles = 1,
                       .tile_rows = (unsigned)tile_rows,
                       .row_share = (unsigned)divide_up(1 << ROW_SHARE_BITS, fusion->columns)};
    return (Geometry){walk, blocks, FLAT_TEAM, {blocks, blocks, 1}};
}

Geometry fusion_geometry(const Fusion *fusion, unsigned multiprocessors) {
    const Form form = fusion_form(fusion);
    Geometry geometry = form.joins_rows ? joined_geometry(fusion, &form, multiprocessors)
                                        : team_geometry(fusion, &form, multiprocessors);
    geometry.walk.stride = geometry.walk.step * geometry.walk.columns;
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
           (form.is_flat || form.joins_rows || fusion->columns % (size_t)form.lanes == 0);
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
