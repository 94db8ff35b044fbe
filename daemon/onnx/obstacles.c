#include "daemon/onnx/obstacles.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

// Each phrase once, after "; ", for as long as a message has room.
typedef struct {
    char text[STATUS_MESSAGE_SIZE - 128];
    size_t size;
    bool has_more;
} Obstacles;

static bool is_listed(const Obstacles *obstacles, const char *phrase) {
    const size_t length = strlen(phrase);
    for (const char *at = strstr(obstacles->text, phrase); at; at = strstr(at + 1, phrase))
        if (at[length] == ';' || at[length] == '\0') return true;
    return false;
}

PRINTF_LIKE(2) static void note(Obstacles *obstacles, const char *format, ...) {
    char phrase[256] = "; ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase + 2, sizeof phrase - 2, format, arguments);
    va_end(arguments);
    const size_t length = strlen(phrase);
    if (is_listed(obstacles, phrase)) return;
    if (obstacles->size + length >= sizeof obstacles->text) {
        obstacles->has_more = true;
        return;
    }
    memcpy(obstacles->text + obstacles->size, phrase, length + 1);
    obstacles->size += length;
}

static void check_type(Obstacles *obstacles, Datatype datatype, const char *foreign_type) {
    if (datatype == DATATYPE_NONE) note(obstacles, "the type %.64s", foreign_type);
}

static void check_choice(Obstacles *obstacles, const char *op, const AttributeRule *rule,
                         const char *given) {
    if (!rule->choices) return;
    for (const char *const *choice = rule->choices; *choice; choice++)
        if (strcmp(*choice, given) == 0) return;
    note(obstacles, "%s with %s \"%.64s\"", op, rule->name, given);
}

static void check_value(Obstacles *obstacles, const char *op, const AttributeRule *rule,
                        const OnnxAttribute *given) {
    if (rule->is_type) {
        check_type(obstacles, onnx_datatype(*given->ints), onnx_type_name(*given->ints));
    } else if (rule->kind == ONNX_TENSOR) {
        check_type(obstacles, given->tensor.datatype, given->tensor.foreign_type);
    } else if (rule->kind == ONNX_STRING) {
        check_choice(obstacles, op, rule, given->string);
    } else {
        const bool is_real = rule->kind == ONNX_FLOAT || rule->kind == ONNX_FLOATS;
        for (size_t i = 0; i < given->count; i++) {
            const double value = is_real ? (double)given->floats[i] : (double)given->ints[i];
            if (isinf(rule->highest) || (value >= rule->lowest && value <= rule->highest)) continue;
            note(obstacles, "%s with %s %g", op, rule->name, value);
            return;
        }
    }
}

static void check_attributes(Obstacles *obstacles, const OnnxNode *node, const OnnxRule *rule) {
    bool is_given[MAX_ATTRIBUTES] = {false};
    const char *op = rule->op_type;
    for (size_t i = 0; i < node->attribute_count; i++) {
        const OnnxAttribute *given = &node->attributes[i];
        const AttributeRule *expected = attribute_rule_find(rule, given->name);
        if (!expected)
            note(obstacles, "%s with the attribute %.64s", op, given->name);
        else if (is_given[expected - rule->attributes])
            note(obstacles, "%s with %s twice", op, expected->name);
        else if (given->kind != expected->kind)
            note(obstacles, "%s with %s of another kind than ONNX says", op, expected->name);
        else
            check_value(obstacles, op, expected, given);
        if (expected) is_given[expected - rule->attributes] = true;
    }
    for (size_t i = 0; i < MAX_ATTRIBUTES; i++)
        if (isnan(rule->attributes[i].fallback) && !is_given[i])
            note(obstacles, "%s without %s", op, rule->attributes[i].name);
    if (!rule->translate && node->attribute_count != 1) note(obstacles, "%s without one value", op);
}

static void check_ports(Obstacles *obstacles, const WiredNode *wired) {
    const OnnxNode *node = wired->node;
    const OnnxRule *rule = wired->rule;
    if (node->input_count < rule->inputs.required || node->input_count > rule->inputs.most)
        note(obstacles, "%s with %zu inputs", rule->op_type, node->input_count);
    for (size_t i = 0; i < node->input_count; i++) {
        if (wired->inputs[i] != NO_WIRE) continue;
        if (i >= rule->inputs.required && rule->inputs.most != ANY_NUMBER) break;
        note(obstacles, "%s without input %zu", rule->op_type, i);
        break;
    }
    if (node->output_count == 0) note(obstacles, "%s with no outputs", rule->op_type);
    for (size_t i = node->output_count; i-- > (size_t)rule->more_outputs + 1;) {
        if (wired->outputs[i] == NO_WIRE) continue;
        note(obstacles, "%s with %zu outputs", rule->op_type, i + 1);
        break;
    }
}

static void check_node(Obstacles *obstacles, const WiredNode *wired, int64_t opset) {
    const OnnxNode *node = wired->node;
    if (!wired->rule) {
        note(obstacles, "the op %.64s%s%.64s", node->domain, *node->domain ? "." : "",
             node->op_type);
    } else if (opset < wired->rule->since) {
        note(obstacles, "%s before opset %d", node->op_type, wired->rule->since);
    } else {
        check_attributes(obstacles, node, wired->rule);
        check_ports(obstacles, wired);
    }
}

// `sources` has for each wire an input on whose data it depends, or NULL.
static void follow_data(Obstacles *obstacles, const WiredNode *wired, const char **sources) {
    const OnnxRule *rule = wired->rule;
    const char *source = NULL;
    for (size_t i = 0; i < wired->node->input_count; i++) {
        const Wire wire = wired->inputs[i];
        if (wire == NO_WIRE || !sources[wire] || (rule && has_input(rule->unread, i))) continue;
        source = sources[wire];
        if (rule && has_input(rule->shaping, i))
            note(obstacles,
                 "%s whose input %zu is not constant, but depends on the data of \"%.64s\"",
                 rule->op_type, i, source);
    }
    for (size_t i = 0; i < wired->node->output_count; i++)
        if (wired->outputs[i] != NO_WIRE) sources[wired->outputs[i]] = source;
}

static bool is_empty(const Shape *shape) {
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] == 0) return true;
    return false;
}

static void check_sources(Obstacles *obstacles, const OnnxFile *file, const Wiring *wiring,
                          const char **sources) {
    for (size_t i = 0; i < file->initializer_count; i++)
        check_type(obstacles, file->initializers[i].datatype, file->initializers[i].foreign_type);
    for (size_t i = 0; i < wiring->input_count; i++) {
        const OnnxPort *port = wiring->inputs[i];
        check_type(obstacles, port->datatype, port->foreign_type);
        if (port->datatype != DATATYPE_NONE && !port->has_shape)
            note(obstacles, "the input \"%.64s\", which has no rank", port->name);
        if (!is_empty(&port->shape)) sources[file->initializer_count + i] = port->name;
    }
    // The trial finds the type of an output that has none.
    for (const OnnxPort *port = file->outputs; port < file->outputs + file->output_count; port++)
        if (strcmp(port->foreign_type, "undefined") != 0)
            check_type(obstacles, port->datatype, port->foreign_type);
}

Status check_for_obstacles(const OnnxFile *file, const Wiring *wiring) {
    const char **sources = (const char **)calloc(wiring->wire_count + 1, sizeof *sources);
    if (!sources) return fail_out_of_host_memory();
    Obstacles obstacles = {0};
    if (file->opset > NEWEST_OPSET)
        note(&obstacles, "opset %" PRId64 ", since the newest is %d", file->opset, NEWEST_OPSET);
    check_sources(&obstacles, file, wiring, sources);
    for (size_t i = 0; i < wiring->node_count; i++)
        check_node(&obstacles, &wiring->nodes[i], file->opset);
    for (size_t i = 0; i < wiring->node_count; i++)
        follow_data(&obstacles, &wiring->nodes[i], sources);
    free((void *)sources);
    if (obstacles.size == 0) return STATUS_OK;
    return fail(STATUS_UNSUPPORTED, "the model needs what is not supported: %s%s",
                obstacles.text + 2, obstacles.has_more ? "; and more" : "");
}
