#include "kernels/symbols.h"

#include "protocol/array.h"

#include <math.h>

#define FIRST_HANDLE ((size_t)1 << 62)

enum { MAX_FACTORS = 2 * MAX_RANK, MAX_EXPONENT = 64 };

typedef struct {
    uint32_t symbol; // its place in the table
    int exponent;
} Factor;

typedef struct {
    size_t numerator;
    size_t denominator; // 0: too intricate to follow, so nothing is known of it
    int factor_count;
    Factor factors[MAX_FACTORS];
} Term;

// A symbol that is still free has itself as its term.
struct Expression {
    Term term;
};

static const Term unknowable = {0};

void symbols_free(Symbols *symbols) {
    free(symbols->expressions);
    free(symbols->successions);
    *symbols = (Symbols){0};
}

size_t common_divisor(size_t a, size_t b) {
    while (b != 0) {
        const size_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static bool add_factor(Term *term, Factor factor) {
    Factor *each = term->factors;
    while (each < term->factors + term->factor_count && each->symbol != factor.symbol) each++;
    if (each == term->factors + MAX_FACTORS) return false;
    if (each == term->factors + term->factor_count)
        term->factors[term->factor_count++] = (Factor){factor.symbol, 0};
    each->exponent += factor.exponent;
    const bool is_small = abs(each->exponent) <= MAX_EXPONENT;
    if (each->exponent == 0) *each = term->factors[--term->factor_count];
    return is_small;
}

// a × b, or a ÷ b if `sign` is −1.
static Term combine(Term a, const Term *b, int sign) {
    if (__builtin_mul_overflow(a.numerator, sign > 0 ? b->numerator : b->denominator,
                               &a.numerator) ||
        __builtin_mul_overflow(a.denominator, sign > 0 ? b->denominator : b->numerator,
                               &a.denominator) ||
        a.denominator == 0 || b->denominator == 0)
        return unknowable;
    if (a.numerator == 0) return (Term){0, 1};
    const size_t common = common_divisor(a.numerator, a.denominator);
    a.numerator /= common;
    a.denominator /= common;
    for (const Factor *each = b->factors; each < b->factors + b->factor_count; each++)
        if (!add_factor(&a, (Factor){each->symbol, sign * each->exponent})) return unknowable;
    return a;
}

static bool is_free(const Symbols *symbols, uint32_t symbol) {
    const Term *term = &symbols->expressions[symbol].term;
    return term->factor_count == 1 && term->factors[0].symbol == symbol;
}

static Term without_factor(Term term, int position) {
    term.factors[position] = term.factors[--term.factor_count];
    return term;
}

// In terms of the symbols that are still free.
static Term term_of(Symbols *symbols, size_t dim) {
    if (dim_is_known(dim)) return (Term){dim, 1};
    if (dim == FREE_DIMENSION) return unknowable;
    Term *term = &symbols->expressions[dim - FIRST_HANDLE].term;
    for (int i = 0; i < term->factor_count; i++) {
        const Factor factor = term->factors[i];
        if (is_free(symbols, factor.symbol)) continue;
        *term = without_factor(*term, i);
        for (int times = abs(factor.exponent); times > 0; times--)
            *term = combine(*term, &symbols->expressions[factor.symbol].term,
                            factor.exponent > 0 ? 1 : -1);
        i = -1;
    }
    return *term;
}

static bool is_number(const Term *term) {
    return term->factor_count == 0 && term->denominator == 1 && dim_is_known(term->numerator);
}

static bool is_fraction(const Term *term) {
    return term->factor_count == 0 && term->denominator > 1;
}

static size_t dim_of(Symbols *symbols, Term term) {
    if (is_number(&term)) return term.numerator;
    if (term.denominator == 0) return FREE_DIMENSION;
    Expression *table = array_grow(symbols->expressions, symbols->count, sizeof *table);
    symbols->has_failed |= !table;
    if (!table) return FREE_DIMENSION;
    symbols->expressions = table;
    table[symbols->count].term = term;
    return FIRST_HANDLE + symbols->count++;
}

size_t dim_new_symbol(Symbols *symbols) {
    return dim_of(symbols, (Term){1, 1, 1, {{(uint32_t)symbols->count, 1}}});
}

size_t dim_resolve(Symbols *symbols, size_t dim) {
    if (dim_is_known(dim)) return dim;
    const Term term = term_of(symbols, dim);
    symbols->has_fraction |= is_fraction(&term);
    return is_number(&term) ? term.numerator : dim;
}

// For a ratio with one symbol, at a higher power.
static bool solve_by_root(Symbols *symbols, const Term *ratio) {
    const Factor factor = ratio->factors[0];
    const double power = (double)ratio->denominator / (double)ratio->numerator;
    const Term root = {(size_t)llround(pow(power, 1.0 / factor.exponent)), 1};
    Term rest = without_factor(*ratio, 0);
    for (int times = abs(factor.exponent); times > 0; times--)
        rest = combine(rest, &root, factor.exponent > 0 ? 1 : -1);
    if (rest.numerator != 1 || rest.denominator != 1) return false;
    symbols->expressions[factor.symbol].term = root;
    return true;
}

// Makes `ratio` equal 1 by settling its latest symbol that can be solved for.
static bool solve(Symbols *symbols, const Term *ratio) {
    int chosen = -1;
    for (int i = 0; i < ratio->factor_count; i++)
        if (abs(ratio->factors[i].exponent) == 1 &&
            (chosen < 0 || ratio->factors[i].symbol > ratio->factors[chosen].symbol))
            chosen = i;
    if (chosen < 0 && ratio->factor_count == 1) return solve_by_root(symbols, ratio);
    if (chosen < 0) return ratio->factor_count > 0 || ratio->numerator == ratio->denominator;
    const Factor factor = ratio->factors[chosen];
    const Term rest = without_factor(*ratio, chosen);
    const Term value = combine((Term){1, 1}, &rest, -factor.exponent);
    if (is_fraction(&value)) return false;
    symbols->expressions[factor.symbol].term = value;
    return true;
}

// A product is 0 if any of its symbols is, which says something only if there is one.
static bool solve_for_zero(Symbols *symbols, const Term *term) {
    if (term->factor_count == 1 && term->factors[0].exponent > 0)
        symbols->expressions[term->factors[0].symbol].term = (Term){0, 1};
    return term->factor_count > 0 || term->numerator == 0;
}

bool dims_unify(Symbols *symbols, size_t a, size_t b) {
    if (dim_is_known(a) && dim_is_known(b)) return a == b;
    const Term left = term_of(symbols, a);
    const Term right = term_of(symbols, b);
    if (left.denominator == 0 || right.denominator == 0) return true;
    if (left.numerator == 0) return solve_for_zero(symbols, &right);
    if (right.numerator == 0) return solve_for_zero(symbols, &left);
    const Term ratio = combine(left, &right, -1);
    if (solve(symbols, &ratio)) return true;
    if (ratio.factor_count == 0 && left.factor_count > 0)
        symbols->clash = (double)ratio.numerator / (double)ratio.denominator;
    return false;
}

size_t dim_plus_one(Symbols *symbols, size_t dim) {
    if (dim_is_known(dim)) return dim + 1;
    const Succession succession = {dim, dim_new_symbol(symbols)};
    const Status status = ARRAY_APPEND(symbols->successions, symbols->succession_count, succession);
    symbols->has_failed |= status != STATUS_OK;
    return succession.next;
}

// Backwards, since each may settle the result of an earlier one.
bool symbols_settle_successions(Symbols *symbols) {
    for (size_t i = symbols->succession_count; i-- > 0;) {
        const size_t next = dim_resolve(symbols, symbols->successions[i].next);
        if (next == 0 ||
            (dim_is_known(next) && !dims_unify(symbols, symbols->successions[i].dim, next - 1)))
            return false;
    }
    return true;
}

size_t dims_multiply(Symbols *symbols, size_t a, size_t b) {
    if (dim_is_known(a) && dim_is_known(b) && (b == 0 || a <= MAX_ELEMENTS / b)) return a * b;
    const Term right = term_of(symbols, b);
    return dim_of(symbols, combine(term_of(symbols, a), &right, 1));
}

bool dim_divide(Symbols *symbols, size_t dim, size_t divisor, size_t *quotient) {
    const Term term = combine(term_of(symbols, dim), &(Term){divisor, 1}, -1);
    if (is_fraction(&term)) return false;
    *quotient = dim_of(symbols, term);
    return true;
}

bool dim_may_be_one(Symbols *symbols, size_t dim) {
    const Term term = term_of(symbols, dim);
    bool is_multiple = term.denominator == 1 && term.numerator != 1;
    for (int i = 0; i < term.factor_count; i++) is_multiple &= term.factors[i].exponent > 0;
    return !is_multiple;
}

static bool are_same(Symbols *symbols, size_t a, size_t b) {
    const Term divisor = term_of(symbols, b);
    const Term ratio = combine(term_of(symbols, a), &divisor, -1);
    return is_number(&ratio) && ratio.numerator == 1;
}

bool dims_broadcast(Symbols *symbols, size_t a, size_t b, size_t *result) {
    a = dim_resolve(symbols, a);
    b = dim_resolve(symbols, b);
    *result = a == 1 ? b : a;
    if (a == 1 || b == 1 || a == b) return true;
    if (!dim_may_be_one(symbols, a)) return dim_may_be_one(symbols, b) || dims_unify(symbols, a, b);
    *result = !dim_may_be_one(symbols, b) || are_same(symbols, a, b) ? b : dim_new_symbol(symbols);
    return true;
}

bool shapes_unify(Symbols *symbols, const Shape *a, const Shape *b) {
    bool are_equal = a->rank == b->rank;
    for (int i = 0; are_equal && i < a->rank; i++)
        are_equal = dims_unify(symbols, a->dims[i], b->dims[i]);
    return are_equal;
}

void shape_resolve(Symbols *symbols, Shape *shape) {
    for (size_t *dim = shape->dims; dim < shape->dims + shape->rank; dim++) {
        *dim = dim_resolve(symbols, *dim);
        if (!dim_is_known(*dim)) *dim = FREE_DIMENSION;
    }
}

size_t shape_product(Symbols *symbols, const Shape *shape) {
    size_t product = 1;
    for (int i = 0; i < shape->rank; i++) product = dims_multiply(symbols, product, shape->dims[i]);
    return product;
}

Status shape_append_dim(Shape *shape, size_t dim) {
    TRY(shape_append(shape, dim_is_known(dim) ? (int64_t)dim : 1));
    shape->dims[shape->rank - 1] = dim;
    return STATUS_OK;
}
