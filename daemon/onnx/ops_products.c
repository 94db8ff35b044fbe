#include "daemon/onnx/phrases.h"

static ValueId matmul(Builder *b, const Step *s) {
    return binary(b, "matmul", s->in[0], s->in[1]);
}

static ValueId gemm(Builder *b, const Step *s) {
    enum { A, B, C };
    const ValueId *in = s->in;
    const double alpha = real_of(s, "alpha");
    const double beta = real_of(s, "beta");
    const bool turns_a = integer_of(s, "transA");
    const bool turns_b = integer_of(s, "transB");
    const ValueId addend = in[C] == NO_VALUE || beta == 0 ? NO_VALUE : scaled(b, in[C], beta);
    check_rank(b, in[B], 2, 2);
    const bool is_bias =
        addend == NO_VALUE ||
        (rank_of(b, addend) == 1 && length_along(b, addend, 0) == length_along(b, in[B], 0));
    if (turns_b && !turns_a && alpha == 1 && is_bias)
        return build(b, "linear", ON(in[A], in[B], addend), NULL);
    const ValueId product = scaled(b,
                                   build(b, "matmul", ON(in[A], in[B]),
                                         WITH({"transpose_a", turns_a}, {"transpose_b", turns_b})),
                                   alpha);
    return addend == NO_VALUE ? product : binary(b, "add", product, addend);
}

// Einsum's letters are bits, in the order of ASCII. Those of "..." come before them, the last axis
// last.
typedef uint64_t Labels;
enum { FIRST_LETTER = MAX_RANK, LABEL_COUNT = FIRST_LETTER + 52 };

typedef struct {
    ValueId value;
    Dimensions labels; // by axis
    Labels set;
} Term;

static void add_label(Builder *b, Term *term, int label) {
    if (term->set >> label & 1)
        refuse(b, "a letter that comes twice in one term is not supported");
    else if (term->labels.count == MAX_RANK)
        refuse(b, "a tensor has at most %d dimensions", MAX_RANK);
    else
        term->labels.items[term->labels.count++] = label;
    term->set |= (Labels)1 << label;
}

// Reads up to a comma or an arrow. An ellipsis stands for `dots` axes.
static const char *read_term(Builder *b, const char *at, int dots, Term *term) {
    for (; *at && *at != ',' && *at != '-' && !has_failed(b); at++) {
        if (strncmp(at, "...", 3) == 0) {
            for (int i = FIRST_LETTER - dots; i < FIRST_LETTER; i++) add_label(b, term, i);
            at += 2;
        } else if (*at >= 'A' && *at <= 'Z') {
            add_label(b, term, FIRST_LETTER + *at - 'A');
        } else if (*at >= 'a' && *at <= 'z') {
            add_label(b, term, FIRST_LETTER + 26 + *at - 'a');
        } else if (*at != ' ') {
            refuse(b, "its equation is not valid");
        }
    }
    return at;
}

static const char *read_operand(Builder *b, const char *at, ValueId value, Term *term) {
    Term letters = {0};
    read_term(b, at, 0, &letters);
    *term = (Term){value};
    at = read_term(b, at, rank_of(b, value) - letters.labels.count, term);
    if (term->labels.count != rank_of(b, value)) refuse(b, "its equation does not suit the ranks");
    return at;
}

static int axis_labelled(const Term *term, int label) {
    int axis = 0;
    while (axis < term->labels.count - 1 && term->labels.items[axis] != label) axis++;
    return axis;
}

static void add_labels(Builder *b, Term *term, Labels labels) {
    for (int label = 0; label < LABEL_COUNT; label++)
        if (labels >> label & 1) add_label(b, term, label);
}

// With the labels of `order`, and summed over any others.
static ValueId arranged(Builder *b, const Term *term, const Term *order) {
    Dimensions axes = {0};
    unsigned summed = 0;
    if (has_failed(b)) return NO_VALUE;
    for (; axes.count < order->labels.count; axes.count++)
        axes.items[axes.count] = axis_labelled(term, order->labels.items[axes.count]);
    for (int axis = 0; axis < term->labels.count; axis++) {
        if (order->set >> term->labels.items[axis] & 1) continue;
        summed |= 1U << axes.count;
        axes.items[axes.count++] = axis;
    }
    return without_axes(b, reduce(b, "sum", permuted(b, term->value, axes), summed), summed);
}

// As [batch..., rows, columns]. `lengths` gets those of the labels in `own`.
static ValueId as_matrices(Builder *b, const Term *term, Labels batch, Labels own, Labels depth,
                           Shape *lengths) {
    Term order = {0};
    add_labels(b, &order, batch);
    const int first = order.labels.count;
    add_labels(b, &order, own);
    const int middle = order.labels.count;
    add_labels(b, &order, depth);
    const ValueId x = arranged(b, term, &order);
    const Shape shape = shape_of(b, x);
    *lengths = shape_from(b, shape.dims + first, (size_t)(middle - first));
    return merge_axes(b, merge_axes(b, x, middle, order.labels.count), first, middle);
}

// Their product, with only the labels that are `needed` afterwards.
static Term contract(Builder *b, const Term *left, const Term *right, Labels needed) {
    const Labels shared = left->set & right->set;
    const Labels batch = shared & needed;
    const Labels rows = left->set & ~shared & needed;
    const Labels columns = right->set & ~shared & needed;
    Term result = {0};
    add_labels(b, &result, batch);
    const int first = result.labels.count;
    add_labels(b, &result, rows);
    add_labels(b, &result, columns);
    Shape row_lengths;
    Shape column_lengths;
    const ValueId x = as_matrices(b, left, batch, rows, shared & ~needed, &row_lengths);
    const ValueId y = as_matrices(b, right, batch, columns, shared & ~needed, &column_lengths);
    const ValueId product = build(b, "matmul", ON(x, y), WITH({"transpose_b", true}));
    result.value =
        split_axis(b, split_axis(b, product, first + 1, column_lengths), first, row_lengths);
    return result;
}

static ValueId einsum(Builder *b, const Step *s) {
    const char *at = attribute_of(s, "equation")->string;
    const size_t count = s->node->input_count;
    const Labels dots = ((Labels)1 << FIRST_LETTER) - 1;
    Term terms[MAX_FIXED_PORTS] = {0};
    Labels seen = 0;
    Labels repeated = 0;
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && *at++ != ',') return refuse(b, "its equation has too few terms");
        at = read_operand(b, at, s->in[i], &terms[i]);
        repeated |= seen & terms[i].set;
        seen |= terms[i].set;
    }
    Term result = {0};
    if (strncmp(at, "->", 2) == 0)
        at = read_term(b, at + 2, __builtin_popcountll(seen & dots), &result);
    else
        add_labels(b, &result, seen & (dots | ~repeated));
    if (*at || (result.set & ~seen)) return refuse(b, "its equation is not valid");
    for (size_t i = 1; i < count && !has_failed(b); i++) {
        Labels needed = result.set;
        for (size_t later = i + 1; later < count; later++) needed |= terms[later].set;
        terms[0] = contract(b, &terms[0], &terms[i], needed);
    }
    return converted(b, arranged(b, &terms[0], &result), datatype_of(b, s->in[0]));
}

// clang-format off
static const OnnxRule rules[] = {
    {"Einsum", 12, {1, MAX_FIXED_PORTS}, einsum,
     .attributes = {{"equation", ONNX_STRING, REQUIRED}}},
    {"Gemm", 7, {2, 3}, gemm,
     .attributes = {NUMBER("alpha", 1), NUMBER("beta", 1), FLAG("transA", 0), FLAG("transB", 0)}},
    {"MatMul", 1, {2, 2}, matmul},
};
// clang-format on

const OnnxRules product_rules = {rules, COUNT_OF(rules)};
