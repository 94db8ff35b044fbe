#include "daemon/onnx/step.h"

#include "kernels/math/scalar.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

ValueId note_failure(Builder *b, Status status, const char *format, ...) {
    if (has_failed(b)) return NO_VALUE;
    char message[STATUS_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    b->status = fail(status, "%s", message);
    return NO_VALUE;
}

bool is_wanted(const Step *s, size_t output) {
    return output < s->node->output_count && s->node->outputs[output] != NO_WIRE;
}

bool is_stored(const Step *s, ValueId x) {
    if (x == NO_VALUE) return false;
    const Value *value = &s->draft->graph.values[x];
    return value->kind == VALUE_LITERAL ||
           (value->kind == VALUE_INPUT && value->index >= s->blueprint->network.input_count);
}

const OnnxAttribute *attribute_of(const Step *s, const char *name) {
    for (size_t i = 0; i < s->node->attribute_count; i++)
        if (strcmp(s->node->attributes[i].name, name) == 0) return &s->node->attributes[i];
    return NULL;
}

static double fallback_of(const Step *s, const char *name) {
    const AttributeRule *rule = attribute_rule_find(s->node->rule, name);
    return rule ? rule->fallback : 0;
}

int64_t integer_of(const Step *s, const char *name) {
    const OnnxAttribute *given = attribute_of(s, name);
    return given ? *given->ints : (int64_t)fallback_of(s, name);
}

double real_of(const Step *s, const char *name) {
    const OnnxAttribute *given = attribute_of(s, name);
    return (double)(given ? *given->floats : (float)fallback_of(s, name));
}

int choice_of(const Step *s, const char *name) {
    const OnnxAttribute *given = attribute_of(s, name);
    if (!given) return 0;
    const char *const *choices = attribute_rule_find(s->node->rule, name)->choices;
    int position = 0;
    while (strcmp(choices[position], given->string) != 0) position++;
    return position;
}

Tensor known_input(Builder *b, const Step *s, int input) {
    Tensor tensor = {0};
    if (!has_failed(b) && s->in[input] != NO_VALUE)
        b->status = draft_compute(s->draft, s->in[input], &tensor);
    return tensor;
}

int64_t integer_in(const Tensor *tensor, size_t position) {
    if (!datatype_is_float(tensor->datatype))
        return load_integer(tensor->data, tensor->datatype, position);
    return (int64_t)fmin(fmax(real_in(tensor, position), -0x1p62), 0x1p62);
}

double real_in(const Tensor *tensor, size_t position) {
    if (datatype_is_float(tensor->datatype))
        return load_double(tensor->data, tensor->datatype, position);
    return (double)load_integer(tensor->data, tensor->datatype, position);
}

static Tensor known_scalar(Builder *b, const Step *s, int input) {
    static const int64_t zero = 0;
    const Tensor tensor = known_input(b, s, input);
    if (tensor_is_present(&tensor) && tensor_count(&tensor) == 1) return tensor;
    refuse(b, "input %d must have one element", input);
    return (Tensor){(void *)&zero, DATATYPE_INT64};
}

int64_t known_integer(Builder *b, const Step *s, int input) {
    const Tensor tensor = known_scalar(b, s, input);
    return integer_in(&tensor, 0);
}

double known_real(Builder *b, const Step *s, int input) {
    const Tensor tensor = known_scalar(b, s, input);
    return real_in(&tensor, 0);
}

static List list_from(Builder *b, const Tensor *tensor) {
    List list = {0};
    if (!tensor_is_present(tensor)) return list;
    if (tensor_count(tensor) > COUNT_OF(list.items))
        refuse(b, "a list has %zu numbers, and a tensor at most %d dimensions",
               tensor_count(tensor), MAX_RANK);
    else
        for (; (size_t)list.count < tensor_count(tensor); list.count++)
            list.items[list.count] = integer_in(tensor, (size_t)list.count);
    return list;
}

List input_list(Builder *b, const Step *s, int input) {
    const Tensor tensor = known_input(b, s, input);
    return list_from(b, &tensor);
}

List attribute_list(Builder *b, const Step *s, const char *name) {
    const OnnxAttribute *given = attribute_of(s, name);
    if (!given) return (List){0};
    return list_from(b, &(Tensor){(void *)given->ints, DATATYPE_INT64, shape_vector(given->count)});
}

List attribute_or_input(Builder *b, const Step *s, const char *name, int input) {
    if (!attribute_of(s, name)) return input_list(b, s, input);
    if (s->in[input] != NO_VALUE) refuse(b, "%s is given as an attribute and as an input", name);
    return attribute_list(b, s, name);
}

int checked_axis(Builder *b, int64_t axis, int rank) {
    if (rank > MAX_RANK)
        refuse(b, "a tensor has at most %d dimensions", MAX_RANK);
    else if (axis < -rank || axis >= rank)
        refuse(b, "there is no axis %" PRId64 " in %d dimensions", axis, rank);
    else
        return (int)(axis < 0 ? axis + rank : axis);
    return 0;
}

int axis_of_step(Builder *b, const Step *s) {
    return checked_axis(b, integer_of(s, "axis"), shape_of(b, s->in[0]).rank);
}

unsigned axis_bits(Builder *b, const List *axes, int rank) {
    unsigned bits = 0;
    for (int i = 0; i < axes->count; i++) {
        const int axis = checked_axis(b, axes->items[i], rank);
        if (bits >> axis & 1) refuse(b, "axis %d is given twice", axis);
        bits |= 1U << axis;
    }
    return has_failed(b) ? 0 : bits;
}

List checked_axes(Builder *b, List axes, int rank) {
    axis_bits(b, &axes, rank);
    if (has_failed(b)) return (List){0};
    for (int i = 0; i < axes.count; i++) axes.items[i] = checked_axis(b, axes.items[i], rank);
    if (axes.count > 0) return axes;
    for (; axes.count < rank; axes.count++) axes.items[axes.count] = axes.count;
    return axes;
}
