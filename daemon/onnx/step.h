// One of a file's nodes while it is translated, and what a rule can ask about it. As in builder.h,
// a failure is kept in the builder, and every function then returns something harmless.
#pragma once

#include "daemon/onnx/blueprint.h"
#include "daemon/onnx/draft.h"

struct Step {
    const Blueprint *blueprint;
    const BlueprintNode *node;
    Draft *draft;
    const ValueId *in; // NO_VALUE where one is left out, up to MAX_FIXED_PORTS
    ValueId *out;      // the rule sets those after the first
};

// The file cannot run; or it cannot with these lengths. Both yield NO_VALUE.
#define refuse(b, ...) note_failure(b, STATUS_UNSUPPORTED, __VA_ARGS__)
#define mismatch(b, ...) note_failure(b, STATUS_SHAPE_MISMATCH, __VA_ARGS__)
ValueId note_failure(Builder *b, Status status, const char *format, ...) PRINTF_LIKE(3);

static inline bool has_failed(const Builder *b) {
    return b->status != STATUS_OK;
}

bool is_wanted(const Step *s, size_t output);
// Whether it is a weight or a constant of the file.
bool is_stored(const Step *s, ValueId x);

// NULL if the node does not give it.
const OnnxAttribute *attribute_of(const Step *s, const char *name);
// These fall back on the rule's default. A choice is its place in the rule's list.
int64_t integer_of(const Step *s, const char *name);
double real_of(const Step *s, const char *name);
int choice_of(const Step *s, const char *name);

// As long as the pads of any tensor.
typedef struct {
    int count;
    int64_t items[2 * MAX_RANK];
} List;

// The elements of one of the rule's `shaping` inputs. It is absent if the input is.
Tensor known_input(Builder *b, const Step *s, int input);
// Of any type; a float is cut toward zero.
int64_t integer_in(const Tensor *tensor, size_t position);
double real_in(const Tensor *tensor, size_t position);
// A `shaping` input that has one element.
int64_t known_integer(Builder *b, const Step *s, int input);
double known_real(Builder *b, const Step *s, int input);

// Each is empty if it is not given.
List input_list(Builder *b, const Step *s, int input);
List attribute_list(Builder *b, const Step *s, const char *name);
// For what was an attribute in older opsets.
List attribute_or_input(Builder *b, const Step *s, const char *name, int input);

// Counted from the start, for a tensor of that rank.
int checked_axis(Builder *b, int64_t axis, int rank);
// The attribute "axis", for the first input.
int axis_of_step(Builder *b, const Step *s);
// A bit for each, of which none may come twice.
unsigned axis_bits(Builder *b, const List *axes, int rank);
// The same in place, and all of them if there are none.
List checked_axes(Builder *b, List axes, int rank);
