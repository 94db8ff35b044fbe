// Instruction i is the variable vI, and output i's sum is sI. A tile is worked on in phases,
// between which a team waits for its rows' reductions.
#include "kernels/jit/source.h"

#include "kernels/jit/launch.h"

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
} Writer;

#define put(...) text_printf(w->text, __VA_ARGS__)
#define FOR_INSTRUCTIONS(i) for (size_t i = 0; i < w->fusion->instruction_count; i++)
#define FOR_OUTPUTS(i) for (size_t i = 0; i < w->fusion->output_count; i++)

static const Instruction *instruction_at(const Writer *w, size_t index) {
    return &w->fusion->instructions[index];
}

static OperationKind kind_of(const Writer *w, size_t index) {
    return instruction_at(w, index)->operation.kind;
}

static Extent extent_of(const Writer *w, size_t index) {
    return instruction_at(w, index)->extent;
}

static const FusionInput *input_of(const Writer *w, size_t load) {
    return &w->fusion->inputs[instruction_at(w, load)->operation.variant];
}

static size_t input_word(const Writer *w, size_t load) {
    return (size_t)WORDS_PER_INPUT * instruction_at(w, load)->operation.variant;
}

static const char *type_name(Datatype datatype) {
    switch (datatype) {
    case DATATYPE_BOOL: return "Bool";
    case DATATYPE_FP16: return "Fp16";
    case DATATYPE_BF16: return "Bf16";
    case DATATYPE_FP32: return "Fp32";
    default: return "Fp64";
    }
}

static bool is_packed_load(const Writer *w, size_t index) {
    return kind_of(w, index) == OPERATION_LOAD && extent_of(w, index) == EXTENT_ELEMENT;
}

// All rows share one of these, so it is in the cache, and is loaded only when it is needed.
static bool is_column_load(const Writer *w, size_t index) {
    return is_packed_load(w, index) && !w->form.is_flat &&
           input_of(w, index)->access.length == w->fusion->columns;
}

static bool is_stream(const Writer *w, size_t index) {
    return is_packed_load(w, index) && input_of(w, index)->access.length == w->fusion->count;
}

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

// What has a value for each element takes many registers, so it is computed as late as can be.
static void schedule(Writer *w) {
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

static void hoist_what_rows_share(Writer *w) {
    FOR_INSTRUCTIONS(i) {
        const Instruction *instruction = instruction_at(w, i);
        bool is_shared = instruction->extent == EXTENT_ELEMENT &&
                         (kind_of(w, i) != OPERATION_LOAD || is_column_load(w, i));
        for (int k = 0; k < instruction->argument_count; k++)
            is_shared &= extent_of(w, instruction->arguments[k]) == EXTENT_SCALAR ||
                         w->phase[instruction->arguments[k]] == BEFORE_ROWS;
        if (is_shared) w->phase[i] = BEFORE_ROWS;
    }
}

static void put_value(const Writer *w, size_t index) {
    put(extent_of(w, index) == EXTENT_ELEMENT ? "v%zu[k][i]" : "v%zu", index);
}

static void put_arguments(const Writer *w, const Instruction *instruction) {
    for (int k = 0; k < instruction->argument_count; k++) {
        if (k > 0) put(", ");
        put_value(w, instruction->arguments[k]);
    }
}

// Where the last place does not count. A divisor that elements share is inverted once.
static void put_quick_quotient(const Writer *w, const Instruction *division) {
    const size_t divisor = division->arguments[1];
    const bool is_shared = extent_of(w, divisor) == EXTENT_SCALAR ||
                           kind_of(w, divisor) == OPERATION_COPY ||
                           w->phase[divisor] == BEFORE_ROWS;
    put(is_shared ? "real_quotient(" : "quick_quotient(");
    put_arguments(w, division);
    put(")");
}

static void put_formula(const Writer *w, size_t index) {
    const Operation *operation = &instruction_at(w, index)->operation;
    if (strcmp(operation->formula->name, "div_forward") == 0 &&
        (w->fusion->is_coarse || operation->is_implied)) {
        put_quick_quotient(w, instruction_at(w, index));
        return;
    }
    const char *file = strrchr(operation->formula->file, '/') + 1;
    put("apply<op_%.*s::%s, %u>({", (int)strcspn(file, "."), file, operation->formula->name,
        operation->variant);
    put_arguments(w, instruction_at(w, index));
    put("}, p%zu)", index);
}

static bool has_own_rows(const Writer *w, AccessPattern access) {
    return access.inner == w->fusion->columns && access.length == fusion_rows(w->fusion);
}

static void put_scalar_load(const Writer *w, size_t index) {
    const FusionInput *input = input_of(w, index);
    put("load_one<%s>(w[%zu], ", type_name(input->datatype), input_word(w, index));
    if (extent_of(w, index) == EXTENT_SCALAR)
        put("0)");
    else if (has_own_rows(w, input->access))
        put("tile.own_row())");
    else
        put("tile.shared_row(w + %zu))", input_word(w, index));
}

static void put_expression(const Writer *w, size_t index) {
    const Instruction *instruction = instruction_at(w, index);
    const unsigned variant = instruction->operation.variant;
    switch (kind_of(w, index)) {
    case OPERATION_LOAD: put_scalar_load(w, index); return;
    case OPERATION_FORMULA: put_formula(w, index); return;
    case OPERATION_CONSTANT: put("number(w[%zu]", w->number_words[index]); break;
    case OPERATION_ROUND: put("rounded<%s>(", type_name((Datatype)variant)); break;
    case OPERATION_COMPARE: put("compare<%u>(", variant); break;
    case OPERATION_LOGIC: put("combine<%u>(", variant); break;
    case OPERATION_SELECT: put("choose("); break;
    default: put("(");
    }
    put_arguments(w, instruction);
    put(")");
}

static void put_definition(const Writer *w, size_t index) {
    put("const real v%zu = ", index);
    put_expression(w, index);
    put(";\n");
}

// A parameter that is not given is its op's default, which the compiler can then fold.
static void put_parameters(const Writer *w, size_t index) {
    const Operation *operation = &instruction_at(w, index)->operation;
    size_t word = w->number_words[index];
    put("const real p%zu[%d] = {", index, MAX_MAP_PARAMETERS);
    for (int k = 0; k < MAX_MAP_PARAMETERS; k++) {
        if (operation->given >> k & 1)
            put("number(w[%zu]), ", word++);
        else if (operation->parameters[k] != 0)
            put("REAL(%a), ", operation->parameters[k]);
        else
            put("0, ");
    }
    put("};\n");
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
            put("Pack<%s> v%zu[PACKS] = {};\n", type_name(input_of(w, i)->datatype), i);
        else
            put("Lanes v%zu[PACKS] = {};\n", i);
    }
}

static void put_head(const Writer *w) {
    put("#define REAL_BITS %zu\n#define LANES %d\n#define PACKS %d\n#define IS_FLAT %d\n"
        "#define HOLDS_ROWS %d\n%s",
        8 * datatype_size(w->fusion->precision), w->form.lanes, w->form.packs, w->form.is_flat,
        w->fusion->holds_rows, w->fusion->is_coarse ? "#define IS_COARSE\n" : "");
    put("#include \"kernels/jit/reductions.cuh\"\n");
    FOR_INSTRUCTIONS(i) {
        if (kind_of(w, i) == OPERATION_FORMULA && is_first_of_its_file(w, i))
            put("#include \"%s\"\n", instruction_at(w, i)->operation.formula->file);
    }
    put("struct Arguments { Walk walk; Word words[%zu]; };\n"
        "extern \"C\" __global__ __launch_bounds__(%u)\n"
        "void " KERNEL_NAME "(const __grid_constant__ Arguments arguments) {\n"
        "const Word *w = arguments.words;\nTile tile(arguments.walk);\nawait_earlier_kernels();\n",
        w->word_count, w->form.most_threads);
    FOR_INSTRUCTIONS(i) {
        if (kind_of(w, i) == OPERATION_FORMULA) put_parameters(w, i);
        if (extent_of(w, i) == EXTENT_SCALAR) put_definition(w, i);
        if (operation_reduces(kind_of(w, i))) put("__shared__ RowExchange e%zu;\n", i);
    }
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (output->is_sum && !output_sums_rows(output))
            put("%s s%zu;\n", output->access.length == 1 ? "Total" : "ColumnSums", i);
    }
}

static void put_load(const Writer *w, size_t index, bool is_whole) {
    const size_t word = input_word(w, index);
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
        const bool is_by_row =
            extent_of(w, i) == EXTENT_ROW && has_own_rows(w, input_of(w, i)->access);
        if (is_stream(w, i) || is_by_row)
            put("prefetch_%s<%s>(tile, w[%zu]);\n", is_by_row ? "row" : "elements",
                type_name(input_of(w, i)->datatype), input_word(w, i));
    }
}

static void put_row_start(const Writer *w) {
    FOR_INSTRUCTIONS(i) {
        const OperationKind kind = kind_of(w, i);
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
    put_value(w, index);
    put("; ");
}

static int output_phase(const Writer *w, size_t output) {
    return w->ready[w->fusion->outputs[output].source];
}

static void put_row_work(const Writer *w, int phase) {
    FOR_INSTRUCTIONS(i) {
        if (extent_of(w, i) == EXTENT_ROW && w->phase[i] == phase &&
            kind_of(w, i) != OPERATION_LOAD && !operation_reduces(kind_of(w, i)))
            put_definition(w, i);
    }
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (output->extent != EXTENT_ROW || output_phase(w, i) != phase) continue;
        if (output->is_sum)
            put("s%zu.add_row(tile, v%d);\n", i, output->source);
        else
            put("if (tile.leads_row()) store_one<%s>(w[%zu], tile.row, v%d);\n",
                type_name(output->datatype), w->output_words[i], output->source);
    }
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
        if (!operation_reduces(kind_of(w, i)) || w->phase[i] != phase) continue;
        put_lanes(w, instruction_at(w, i)->arguments[0]);
        put("r%zu.add(tile, k, lanes); }\n", i);
    }
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (output->extent != EXTENT_ELEMENT || output_phase(w, i) != phase) continue;
        put_lanes(w, output->source);
        if (output->is_sum)
            put("s%zu.add(tile, k, lanes); }\n", i);
        else
            put("Pack<%s>::store(tile, k, w[%zu], lanes); }\n", type_name(output->datatype),
                w->output_words[i]);
    }
    put("}\n");
}

static void put_phase(const Writer *w, int phase) {
    put_row_work(w, phase);
    put_element_work(w, phase);
    FOR_INSTRUCTIONS(i) {
        if (!operation_reduces(kind_of(w, i)) || w->phase[i] != phase) continue;
        put("const real v%zu = r%zu.finish(tile, e%zu);\n", i, i, i);
    }
}

// Outputs with equally many sums work out their place once.
static void put_row_sum_end(const Writer *w, size_t index) {
    const FusionOutput *outputs = w->fusion->outputs;
    size_t first = 0;
    while (!output_sums_rows(&outputs[first]) ||
           outputs[first].access.length != outputs[index].access.length)
        first++;
    if (first == index)
        put("const size_t line%zu = PieceSum::line_of(w[%zu].size, tile.row, tile.walk.rows);\n",
            index, w->output_words[index] + 1);
    put("s%zu.leave(tile, w[%zu], line%zu);\n", index, w->output_words[index], first);
}

static void put_ends(const Writer *w) {
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (output_sums_rows(output)) put_row_sum_end(w, i);
        if (output->is_sum && output->access.length == 1) put("s%zu.end_piece();\n", i);
    }
    put(w->form.goes_along ? "break;\n}\n" : "}\n");
    FOR_OUTPUTS(i) {
        const FusionOutput *output = &w->fusion->outputs[i];
        if (output->is_sum && !output_sums_rows(output))
            put("s%zu.leave(%sw[%zu]);\n", i, output->access.length == 1 ? "" : "tile, ",
                w->output_words[i]);
    }
    put("}\n");
}

Status fusion_source(const Fusion *fusion, Text *source) {
    Writer writer = {source, fusion, fusion_form(fusion)};
    Writer *w = &writer;
    number_the_words(w);
    schedule(w);
    if (w->form.has_short_rows) hoist_what_rows_share(w);
    put_head(w);
    put_declarations(w, true);
    if (w->form.has_short_rows) put_element_work(w, BEFORE_ROWS);
    put("for (; tile.goes_on(); tile.advance()) {\n");
    put_row_start(w);
    if (w->form.goes_along) {
        put_row_work(w, 0);
        put("#pragma unroll 1\n"
            "for (unsigned n = 0; n < tile.walk.tiles; n++, tile.go_along()) {\n");
        put_tile_start(w);
        put_element_work(w, 0);
        put("}\n");
    } else {
        put_tile_start(w);
        for (int phase = 0; phase <= w->last_phase; phase++) put_phase(w, phase);
    }
    put_ends(w);
    return text_status(source);
}
