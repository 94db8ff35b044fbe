#include "daemon/graph/expression.h"

#include "protocol/number_text.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const Scope *scope;
    Builder *builder;
    const char *at;
} Parser;

static bool accept(Parser *parser, char symbol) {
    parser->at += strspn(parser->at, " ");
    if (*parser->at != symbol) return false;
    parser->at += symbol != '\0';
    return true;
}

static ValueId closed_by(Parser *parser, char symbol, ValueId value) {
    if (!accept(parser, symbol) && parser->builder->status == STATUS_OK)
        parser->builder->status = fail(STATUS_INTERNAL, "a formula is wrong at \"%s\"", parser->at);
    return value;
}

// NOLINTBEGIN(misc-no-recursion): as deep as the brackets in our own formulas
static ValueId parse_sum(Parser *parser);

static ValueId parse_name_or_call(Parser *parser) {
    char name[32];
    const int length = (int)strspn(parser->at, "abcdefghijklmnopqrstuvwxyz_0123456789");
    snprintf(name, sizeof name, "%.*s", length, parser->at);
    parser->at += length;
    if (!accept(parser, '(')) return parser->scope->look_up(parser->scope->context, name);
    Arguments arguments = {0};
    do arguments.items[arguments.count++] = parse_sum(parser);
    while (arguments.count < MAX_INPUTS && accept(parser, ','));
    return closed_by(parser, ')', build(parser->builder, name, arguments, NULL));
}

static ValueId parse_factor(Parser *parser) {
    if (accept(parser, '(')) return closed_by(parser, ')', parse_sum(parser));
    if (isdigit(parser->at[*parser->at == '-'])) {
        double number = 0;
        parser->at = number_parse_double(parser->at, strchr(parser->at, '\0'), &number);
        return constant(parser->builder, number, parser->scope->datatype);
    }
    if (accept(parser, '-')) return unary(parser->builder, "neg", parse_factor(parser));
    return parse_name_or_call(parser);
}

static ValueId parse_product(Parser *parser) {
    for (ValueId value = parse_factor(parser);;) {
        const bool multiplies = accept(parser, '*');
        if (!multiplies && !accept(parser, '/')) return value;
        value = binary(parser->builder, multiplies ? "mul" : "div", value, parse_factor(parser));
    }
}

static ValueId parse_sum(Parser *parser) {
    for (ValueId value = parse_product(parser);;) {
        const bool adds = accept(parser, '+');
        if (!adds && !accept(parser, '-')) return value;
        value = binary(parser->builder, adds ? "add" : "sub", value, parse_product(parser));
    }
}
// NOLINTEND(misc-no-recursion)

ValueId evaluate(const Scope *scope, const char *formula) {
    Parser parser = {scope, scope->builder, formula};
    return closed_by(&parser, '\0', parse_sum(&parser));
}
