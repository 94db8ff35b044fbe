// Elementwise work on tensors of any type and with any strides: what a map over `real` cannot do.
// It is written once for both back ends, in math/element_formulas.h.
#pragma once

#include "kernels/map.h"

typedef enum {
    ELEMENT_NONE,
    ELEMENT_COPY,
    ELEMENT_SELECT,  // input 1 where input 0 is not zero, and otherwise input 2
    ELEMENT_COMPARE, // whether the order of two inputs of one type is among the `accepted`
    ELEMENT_LOGIC,   // whether the number of the two that are not zero is
    ELEMENT_RANGE,   // the constant of input 0, plus the position times that of input 1

    // These wrap on overflow. As BOOL, whatever is not zero is true.
    INTEGER_ADD,
    INTEGER_SUBTRACT,
    INTEGER_MULTIPLY,
    INTEGER_POWER,
    INTEGER_MINIMUM,
    INTEGER_MAXIMUM,
    INTEGER_NEGATE,
    INTEGER_ABS,
    INTEGER_SIGN,
    INTEGER_SQUARE,
    INTEGER_QUOTIENT, // cut toward zero; 0 where the divisor is
    INTEGER_POSITION, // input 0, which if negative counts back from input 1
    INTEGER_AND,
    INTEGER_OR,
    INTEGER_XOR,
    INTEGER_SHIFT_LEFT,
    INTEGER_SHIFT_RIGHT, // which keeps the sign
} ElementKind;

enum { ORDER_LESS = 1, ORDER_EQUAL = 2, ORDER_GREATER = 4, ORDER_NONE = 8 };
enum { NEITHER_TRUE = 1, ONE_TRUE = 2, BOTH_TRUE = 4 };

enum { MAX_ELEMENT_INPUTS = 3 };

// The output may be an input, element for element.
typedef struct {
    ElementKind kind;
    Shape shape;
    Operand output;
    Operand inputs[MAX_ELEMENT_INPUTS];
    unsigned accepted;
} Elementwise;

// Merges the dimensions that every operand walks as one, and queues the work.
void elementwise_launch(Lane *lane, Elementwise *work);
