// The source of one instruction.
#include "kernels/jit/writer.h"

const char *pack_type_name(Datatype datatype) {
    switch (datatype) {
    case DATATYPE_BOOL: return "Bool";
    case DATATYPE_FP16: return "Fp16";
    case DATATYPE_BF16: return "Bf16";
    case DATATYPE_FP32: return "Fp32";
    default: return "Fp64";
    }
}

void put_value(const Writer *w, size_t index, Extent reader) {
    const Extent extent = extent_of(w, index);
    if (w->form.joins_rows && extent == EXTENT_ROW && reader == EXTENT_ELEMENT)
        put("b%zu[k][i]", index);
    else
        put(extent == EXTENT_ELEMENT ? "v%zu[k][i]" : "v%zu", index);
}

static void put_arguments(const Writer *w, const Instruction *instruction) {
    for (int k = 0; k < instruction->argument_count; k++) {
        if (k > 0) put(", ");
        put_value(w, instruction->arguments[k], instruction->extent);
    }
}

bool is_quick_quotient(const Writer *w, size_t index) {
    const Operation *operation = &instruction_at(w, index)->operation;
    return operation->kind == OPERATION_FORMULA &&
           strcmp(operation->formula->name, "div_forward") == 0 &&
           (w->fusion->is_coarse || operation->is_implied);
}

bool has_hoisted_divisor(const Writer *w, size_t index) {
    return w->form.has_short_rows && is_quick_quotient(w, index) &&
           w->phase[index] != BEFORE_ROWS &&
           w->phase[instruction_at(w, index)->arguments[1]] == BEFORE_ROWS;
}

// A divisor that elements share is inverted once.
static void put_quick_quotient(const Writer *w, size_t index) {
    const Instruction *division = instruction_at(w, index);
    if (has_hoisted_divisor(w, index)) {
        put("d%zu[k][i].divide(", index);
        put_value(w, division->arguments[0], EXTENT_ELEMENT);
        put(")");
        return;
    }
    if (is_shared(w, division->arguments[1]))
        put(w->has_plain_divisors ? "plain_quotient(" : "real_quotient(");
    else
        put("quick_quotient(");
    put_arguments(w, division);
    put(")");
}

static void put_formula(const Writer *w, size_t index) {
    const Operation *operation = &instruction_at(w, index)->operation;
    if (is_quick_quotient(w, index)) {
        put_quick_quotient(w, index);
        return;
    }
    const char *file = strrchr(operation->formula->file, '/') + 1;
    put("apply<op_%.*s::%s, %u>({", (int)strcspn(file, "."), file, operation->formula->name,
        operation->variant);
    put_arguments(w, instruction_at(w, index));
    put("}, p%zu)", index);
}

static void put_scalar_load(const Writer *w, size_t index) {
    const FusionInput *input = input_of(w, index);
    put("load_one<%s>(w[%zu], ", pack_type_name(input->datatype), input_word(w, index));
    if (extent_of(w, index) == EXTENT_SCALAR)
        put("0)");
    else if (has_own_rows(w, input->access))
        put("tile.own_row())");
    else
        put("tile.shared_row(w + %zu))", input_word(w, index));
}

void put_expression(const Writer *w, size_t index) {
    const Instruction *instruction = instruction_at(w, index);
    const unsigned variant = instruction->operation.variant;
    switch (kind_of(w, index)) {
    case OPERATION_LOAD: put_scalar_load(w, index); return;
    case OPERATION_FORMULA: put_formula(w, index); return;
    case OPERATION_CONSTANT: put("number(w[%zu]", w->number_words[index]); break;
    case OPERATION_ROUND: put("rounded<%s>(", pack_type_name((Datatype)variant)); break;
    case OPERATION_COMPARE: put("compare<%u>(", variant); break;
    case OPERATION_LOGIC: put("combine<%u>(", variant); break;
    case OPERATION_SELECT: put("choose("); break;
    default: put("(");
    }
    put_arguments(w, instruction);
    put(")");
}

// A parameter that is not given is its op's default, which the compiler can then fold.
void put_parameters(const Writer *w, size_t index) {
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
