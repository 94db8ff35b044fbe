// Dimensions whose lengths are not known yet, so that one shape rule serves a call and a stored
// program alike.
//
// A dimension above MAX_ELEMENTS is a handle into a table of expressions. Each is a fraction times
// a product of symbols, which is all that reshapes make. Two dimensions that must be equal are
// unified: that settles one symbol in terms of the others. What cannot be decided passes, since
// every call is checked again with its real lengths.
#pragma once

#include "protocol/shape.h"

typedef struct Expression Expression;

// `next` is `dim` + 1, which no product can say.
typedef struct {
    size_t dim;
    size_t next;
} Succession;

// Zero is an empty table. Where all dimensions are known, the functions take NULL for it.
typedef struct {
    Expression *expressions;
    size_t count;
    Succession *successions;
    size_t succession_count;
    double clash;      // the ratio of two unknown dimensions that could not be unified, or 0
    bool has_fraction; // some dimension has turned out not to be a whole number
    bool has_failed;   // for want of memory
} Symbols;

void symbols_free(Symbols *symbols);

static inline bool dim_is_known(size_t dim) {
    return dim <= MAX_ELEMENTS;
}

size_t dim_new_symbol(Symbols *symbols);
// The number that the dimension has turned out to be, or else itself.
size_t dim_resolve(Symbols *symbols, size_t dim);

// False if they cannot be equal. Otherwise they are from now on.
bool dims_unify(Symbols *symbols, size_t a, size_t b);
size_t dim_plus_one(Symbols *symbols, size_t dim);
// Settles what dim_plus_one() was given, where its result has become known. False if that is 0.
bool symbols_settle_successions(Symbols *symbols);
size_t dims_multiply(Symbols *symbols, size_t a, size_t b);
// False if it cannot be a multiple of `divisor`, which is above 0.
bool dim_divide(Symbols *symbols, size_t dim, size_t divisor, size_t *quotient);

bool dim_may_be_one(Symbols *symbols, size_t dim);
// False if they cannot broadcast. Since either may be 1, that seldom settles a symbol.
bool dims_broadcast(Symbols *symbols, size_t a, size_t b, size_t *result);

bool shapes_unify(Symbols *symbols, const Shape *a, const Shape *b);
// Leaves numbers where they have been found, and otherwise FREE_DIMENSION.
void shape_resolve(Symbols *symbols, Shape *shape);
size_t shape_product(Symbols *symbols, const Shape *shape);
// shape_append(), for a dimension that need not be known.
Status shape_append_dim(Shape *shape, size_t dim);

// The greatest, of two numbers.
size_t common_divisor(size_t a, size_t b);
