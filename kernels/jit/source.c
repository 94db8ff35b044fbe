// The source of a kernel, around its instructions: its loops, loads, reductions and stores.
#include "kernels/jit/source.h"

#include "kernels/jit/writer.h"

static void number_the_words(Writer *w) {
    w->word_count = WORDS_PER_INPUT * w->fusion->input_count;
    FOR_OUTPUTS(i) {
        w->output_words[i] = w->word_count;
        w->word_count += output_sums_rows(&w->fusion->outputs[i]) ? 2 : 1;
    }
    FOR_INSTRUCTIONS(i) {
        w->number_words[i] = w->word_count;
        w->word_count += operation_number_count(&instruction_at(w, i)->operation);
    }
}

static void put_definition(const Writer *w, size_t index) {
    put(extent_of(w, index) == EXTENT_ROW ? "v%zu = " : "const real v%zu = ", index);
    put_expression(w, index);
    put(";\n");
}

static bool is_first_of_its_file(const Writer *w, size_t index) {
    const char *file = instruction_at(w, index)->operation.formula->file;
    for (size_t i = 0; i < index; i++)
        if (kind_of(w, i) == OPERATION_FORMULA &&
            strcmp(instruction_at(w, i)->operation.formula->file, file) == 0)
            return false;
    return true;
}

// Without a value where a pack is missing, each would hold its registers all through the loop.
static void put_declarations(const Writer *w, bool before_rows) {
    FOR_INSTRUCTIONS(i) {
        if (extent_of(w, i) != EXTENT_ELEMENT || (w->phase[i] == BEFORE_ROWS) != before_rows)
            continue;
        if (is_packed_load(w, i))
            put("Pack<%s> v%zu[PACKS] = {};\n", pack_type_name(input_of(w, i)->datatype), i);
        else
            put("Lanes v%zu[PACKS] = {};\n", i);
    }
}

// Joined rows add up such columns as they would a total of the rows.
static bool has_equal_columns(const Writer *w, const FusionOutput *output) {
    return w->form.joins_rows && output->is_sum &&
           access_extent(output->access) == EXTENT_ELEMENT &&
           extent_of(w, output->source) == EXTENT_ROW;
}

static bool is_total(const Writer *w, const FusionOutput *output) {
    return (output->is_sum && output->access.length == 1) || has_equal_columns(w, output);
}

// Of the work that makes it.
static Extent output_extent(const Writer *w, const FusionOutput *output) {
    return has_equal_columns(w, output) ? EXTENT_ROW : output->extent;
}

static void put_head(const Writer *w) {
    put("#define REAL_BITS %zu\n#define LANES %d\n#define PACKS %d\n#define IS_FLAT %d\n"
        "#define HOLDS_ROWS %d\n#define HAS_SHORT_ROWS %d\n#define JOINS_ROWS %d\n%s",
        8 * datatype_size(w->fusion->precision), w->form.lanes, w->form.packs, w->form.is_flat,
        w->fusion->holds_rows, w->form.has_short_rows, w->form.joins_rows,
        w->fusion->is_coarse ? "#define IS_COARSE\n" : "");
    put("#include \"kernels/jit/%s_reductions.cuh\"\n", w->form.joins_rows ? "joined" : "team");
    FOR_INSTRUCTIONS(i) {
        if (kind_of(w, i) == OPERATION_FORMULA && is_first_of_its_file(w, i))
            put("#include \"%s\"\n", instruction_at(w, i)->operation.formula->file);
    }
    put("struct Arguments { Walk walk; Word words[%zu]; };\n"
        "extern \"C\" __global__ __launch_bounds__(%u, %u)\n"
        "void " KERNEL_NAME "(const __grid_constant__ Arguments arguments) {\n"
        "const Word *w = arguments.words;\nTile tile(arguments.walk);\nawait_earlier_kernels();\n",
        w->word_count, w->form.most_threads, w->form.least_blocks);
    FOR_INSTRUCTIONS(i) {
        if (kind_of(w, i) == OPERATION_FORMULA) put_parameters(w, i);
        if (extent_of(w, i) == EXTENT_SCALAR) put_definition(w, i);
        if (operation_reduces(kind_of(w, i)) && !w->form.joins_rows)
            put("__shared__ RowExchange e%zu;\n", i);
    }
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (has_equal_columns(w, output))
            put("EqualColumnSums s%zu;\n", i);
        else if (output->is_sum && !output_sums_rows(output))
            put("%s s%zu;\n", output->access.length == 1 ? "Total" : "ColumnSums", i);
    }
}

static void put_load(const Writer *w, size_t index, bool is_whole) {
    const size_t word = input_word(w, index);
    if (w->form.joins_rows && !is_stream(w, index)) {
        put("v%zu[k].load_repeating(tile, k, w + %zu, tile.%s);\n", index, word,
            is_column_load(w, index) ? "column" : "first");
        return;
    }
    put("v%zu[k].load<%d, %d>(tile, k, w[%zu], ", index, is_stream(w, index), is_whole, word);
    if (is_stream(w, index))
        put("tile.first);\n");
    else if (is_column_load(w, index))
        put("tile.column);\n");
    else
        put("tile.repeating(w + %zu));\n", word);
}

// One branch has them all, so that they are in flight together.
static void put_early_loads(const Writer *w, bool is_whole) {
    FOR_INSTRUCTIONS(i) {
        if (!is_packed_load(w, i) || is_column_load(w, i)) continue;
        put("FOR_PACKS(k) ");
        put_load(w, i, is_whole);
    }
}

static void put_prefetches(const Writer *w) {
    FOR_INSTRUCTIONS(i) {
        if (kind_of(w, i) != OPERATION_LOAD) continue;
        const char *type = pack_type_name(input_of(w, i)->datatype);
        if (is_stream(w, i))
            put("prefetch_elements<%s>(tile, w[%zu], tile.%s);\n", type, input_word(w, i),
                w->form.goes_along ? "width()" : "walk.stride");
        else if (extent_of(w, i) == EXTENT_ROW && has_own_rows(w, input_of(w, i)->access) &&
                 !w->form.goes_along)
            put("prefetch_row<%s>(tile, w[%zu]);\n", type, input_word(w, i));
    }
}

static void put_row_start(const Writer *w) {
    FOR_INSTRUCTIONS(i) {
        const OperationKind kind = kind_of(w, i);
        if (extent_of(w, i) == EXTENT_ROW) put("real v%zu = 0;\n", i);
        if (kind == OPERATION_SUM)
            put("RowSum r%zu{w[%zu]};\n", i, w->number_words[i]);
        else if (operation_reduces(kind))
            put("RowExtreme<%d> r%zu;\n", kind == OPERATION_MAXIMUM ? 1 : -1, i);
        else if (kind == OPERATION_LOAD && extent_of(w, i) == EXTENT_ROW)
            put_definition(w, i);
    }
    FOR_OUTPUTS(i) if (output_sums_rows(&w->fusion->outputs[i])) put("PieceSum s%zu;\n", i);
}

static void put_tile_start(const Writer *w) {
    put_declarations(w, false);
    put("if (tile.is_whole) {\n");
    put_early_loads(w, true);
    put("} else {\n");
    put_early_loads(w, false);
    put("}\n");
    if (w->form.prefetches) put_prefetches(w);
}

// Begins a block in which `lanes` has the pack's values of an instruction of any extent.
static void put_lanes(const Writer *w, size_t index) {
    put("{ Lanes lanes; FOR_LANES(i) lanes[i] = ");
    put_value(w, index, EXTENT_ELEMENT);
    put("; ");
}

static int output_phase(const Writer *w, size_t output) {
    return w->ready[w->fusion->outputs[output].source];
}

static void put_row_work(const Writer *w, int phase) {
    put(w->form.joins_rows ? "if (tile.has_row()) {\n" : "{\n");
    FOR_INSTRUCTIONS(i) {
        if (extent_of(w, i) == EXTENT_ROW && w->phase[i] == phase &&
            kind_of(w, i) != OPERATION_LOAD && !operation_reduces(kind_of(w, i)))
            put_definition(w, i);
    }
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (output_extent(w, output) != EXTENT_ROW || output_phase(w, i) != phase) continue;
        if (output->is_sum)
            put("s%zu.add_row(tile, v%d);\n", i, output->source);
        else
            put("if (tile.leads_row()) store_one<%s>(w[%zu], tile.row, v%d);\n",
                pack_type_name(output->datatype), w->output_words[i], output->source);
    }
    put("}\n");
}

// The first phase in which elements need a row's value, or one past the last.
static int spreading_phase(const Writer *w, size_t index) {
    int phase = w->last_phase + 1;
    FOR_INSTRUCTIONS(i) {
        if (kind_of(w, i) == OPERATION_COPY && instruction_at(w, i)->arguments[0] == index &&
            w->phase[i] < phase)
            phase = w->phase[i];
    }
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (output->source == index && output_extent(w, output) == EXTENT_ELEMENT)
            phase = output_phase(w, i);
    }
    return phase;
}

static void put_spreads(const Writer *w, int phase) {
    FOR_INSTRUCTIONS(i) {
        if (extent_of(w, i) == EXTENT_ROW && spreading_phase(w, i) == phase)
            put("Lanes b%zu[PACKS];\nspread(tile, v%zu, b%zu);\n", i, i, i);
    }
}

static bool reduces_in(const Writer *w, size_t index, int phase) {
    return operation_reduces(kind_of(w, index)) && w->phase[index] == phase;
}

static void put_element_work(const Writer *w, int phase) {
    put("FOR_PACKS(k) if (tile.has(k)) {\n");
    FOR_INSTRUCTIONS(i) {
        if (!is_column_load(w, i) || w->phase[i] != phase) continue;
        put("if (tile.is_whole) ");
        put_load(w, i, true);
        put("else ");
        put_load(w, i, false);
    }
    put("FOR_LANES(i) {\n");
    FOR_INSTRUCTIONS(i) {
        if (extent_of(w, i) != EXTENT_ELEMENT || w->phase[i] != phase || is_packed_load(w, i))
            continue;
        put("v%zu[k][i] = ", i);
        put_expression(w, i);
        put(";\n");
    }
    put("}\n");
    FOR_INSTRUCTIONS(i) {
        if (!reduces_in(w, i, phase)) continue;
        put_lanes(w, instruction_at(w, i)->arguments[0]);
        put("r%zu.add(tile, k, lanes); }\n", i);
    }
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (output_extent(w, output) != EXTENT_ELEMENT || output_phase(w, i) != phase) continue;
        put_lanes(w, output->source);
        if (output->is_sum)
            put("s%zu.add(tile, k, lanes); }\n", i);
        else
            put("Pack<%s>::store(tile, k, w[%zu], lanes); }\n", pack_type_name(output->datatype),
                w->output_words[i]);
    }
    put("}\n");
}

static void put_before_rows(const Writer *w) {
    put_declarations(w, true);
    if (w->fusion->holds_rows) put_element_work(w, BEFORE_ROWS);
    FOR_INSTRUCTIONS(i) {
        if (!has_hoisted_divisor(w, i)) continue;
        put("Divisor d%zu[PACKS][LANES];\nFOR_PACKS(k) FOR_LANES(i) d%zu[k][i] = v%d[k][i];\n", i,
            i, instruction_at(w, i)->arguments[1]);
    }
}

// The row's own value, or the scalar, that an instruction's argument stands for.
static size_t shared_argument(const Writer *w, size_t index, int argument) {
    const size_t source = instruction_at(w, index)->arguments[argument];
    return kind_of(w, source) == OPERATION_COPY ? instruction_at(w, source)->arguments[0] : source;
}

static bool is_element_formula(const Writer *w, size_t index) {
    return kind_of(w, index) == OPERATION_FORMULA && extent_of(w, index) == EXTENT_ELEMENT;
}

// Where a whole row chooses between two formulas, each side of a branch computes only one.
static bool put_branch_on_choice(const Writer *w) {
    FOR_INSTRUCTIONS(i) {
        const uint8_t *arguments = instruction_at(w, i)->arguments;
        if (kind_of(w, i) != OPERATION_SELECT || !is_shared(w, arguments[0]) ||
            !is_element_formula(w, arguments[1]) || !is_element_formula(w, arguments[2]))
            continue;
        put("if (v%zu != 0) {\n", shared_argument(w, i, 0));
        put_element_work(w, 0);
        put("continue;\n}\n");
        return true;
    }
    return false;
}

static bool divides_elements_alike(const Writer *w, size_t index) {
    return is_element_formula(w, index) && is_quick_quotient(w, index) &&
           is_shared(w, instruction_at(w, index)->arguments[1]);
}

// A shared divisor costs one multiplication less unless it is tiny or huge. That counts for half
// types, which wait on arithmetic.
static void put_branch_on_divisors(Writer *w) {
    enum { LEAST_QUOTIENTS = 3 };
    size_t quotients = 0;
    FOR_INSTRUCTIONS(i) quotients += divides_elements_alike(w, i);
    if (!w->fusion->is_coarse || quotients < LEAST_QUOTIENTS) return;
    put("if (true");
    FOR_INSTRUCTIONS(i) {
        if (divides_elements_alike(w, i)) put(" & is_plain(v%zu)", shared_argument(w, i, 1));
    }
    put(") {\n");
    w->has_plain_divisors = true;
    put_element_work(w, 0);
    w->has_plain_divisors = false;
    put("continue;\n}\n");
}

static void put_tiles_along(Writer *w) {
    put_row_work(w, 0);
    put("#pragma unroll 1\nfor (unsigned n = 0; n < tile.walk.tiles; n++, tile.go_along()) {\n");
    put_tile_start(w);
    if (w->form.may_branch && !put_branch_on_choice(w)) put_branch_on_divisors(w);
    put_element_work(w, 0);
    put("}\n");
}

static void put_team_exchange(const Writer *w, int phase) {
    FOR_INSTRUCTIONS(i) if (reduces_in(w, i, phase)) put("r%zu.join_warp(tile);\n", i);
    put("if (tile.team > WARP) {\n");
    FOR_INSTRUCTIONS(i) if (reduces_in(w, i, phase)) put("r%zu.offer(tile, e%zu);\n", i, i);
    put(w->form.has_column_sums ? "await_team(tile);\n" : "__syncthreads();\n");
    FOR_INSTRUCTIONS(i) if (reduces_in(w, i, phase)) put("r%zu.join_team(tile, e%zu);\n", i, i);
    put("}\n");
}

static void put_phase(const Writer *w, int phase) {
    put_row_work(w, phase);
    if (w->form.joins_rows) put_spreads(w, phase);
    put_element_work(w, phase);
    if (!w->form.joins_rows && phase < w->last_phase) put_team_exchange(w, phase);
    FOR_INSTRUCTIONS(i) if (reduces_in(w, i, phase)) put("v%zu = r%zu.finish(tile);\n", i, i);
}

// Outputs with equally many sums work out their place once.
static void put_row_sum_end(const Writer *w, size_t index) {
    const FusionOutput *outputs = w->fusion->outputs;
    size_t first = 0;
    while (!output_sums_rows(&outputs[first]) ||
           outputs[first].access.length != outputs[index].access.length)
        first++;
    if (first == index)
        put("const size_t line%zu = line_of(w[%zu].size, tile.row, tile.walk.rows);\n", index,
            w->output_words[index] + 1);
    put("s%zu.leave(tile, w[%zu], line%zu);\n", index, w->output_words[index], first);
}

static void put_ends(const Writer *w) {
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (output_sums_rows(output)) put_row_sum_end(w, i);
        if (is_total(w, output)) put("s%zu.end_piece();\n", i);
    }
    put(w->form.goes_along ? "break;\n}\n" : "}\n");
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (output->is_sum && !output_sums_rows(output))
            put("s%zu.leave(tile, w[%zu]);\n", i, w->output_words[i]);
    }
    put("}\n");
}

Status fusion_source(const Fusion *fusion, Form form, Text *source) {
    Writer writer = {source, fusion, form};
    Writer *w = &writer;
    number_the_words(w);
    writer_schedule(w);
    put_head(w);
    put_before_rows(w);
    put("for (; tile.goes_on(); tile.advance()) {\n");
    put_row_start(w);
    if (w->form.goes_along) {
        put_tiles_along(w);
    } else {
        put_tile_start(w);
        for (int phase = 0; phase <= w->last_phase; phase++) put_phase(w, phase);
    }
    put_ends(w);
    return text_status(source);
}
