#include "daemon/import/parameters.h"

#include "protocol/element.h"
#include "protocol/name.h"
#include "protocol/tensor_json.h"

#include <math.h>
#include <string.h>
#include <strings.h>

static Status read_choice(const Parameter *parameter, const json_t *node, double *value) {
    const char *given = json_string_value(node);
    for (int i = 0; given && parameter->choices[i]; i++) {
        if (strcasecmp(given, parameter->choices[i]) != 0) continue;
        *value = i;
        return STATUS_OK;
    }
    NameList known = {0};
    for (int i = 0; parameter->choices[i]; i++) name_list_add(&known, parameter->choices[i]);
    if (!given) return fail(STATUS_BAD_PARAMETER, "it must be one of the strings %s", known.text);
    return fail_unknown(STATUS_BAD_PARAMETER, "value", given, &known);
}

static Status read_datatype(const json_t *node, double *value) {
    Datatype datatype = DATATYPE_NONE;
    if (!json_is_string(node))
        return fail(STATUS_BAD_PARAMETER, "it must be a string such as FP32");
    TRY(datatype_parse(json_string_value(node), &datatype));
    *value = datatype;
    return STATUS_OK;
}

static Status check_range(const Parameter *parameter, double value) {
    if (value >= parameter->lowest && value <= parameter->highest) return STATUS_OK;
    if (!isfinite(value)) return fail(STATUS_BAD_PARAMETER, "it is %g, and must be finite", value);
    const bool low = value < parameter->lowest;
    if (low && parameter->lowest == ABOVE_ZERO)
        return fail(STATUS_BAD_PARAMETER, "it is %g, and must be above 0", value);
    if (!low && parameter->highest == BELOW_ONE)
        return fail(STATUS_BAD_PARAMETER, "it is %g, and must be below 1", value);
    return fail(STATUS_BAD_PARAMETER, "it is %.16g, and must be at %s %.16g", value,
                low ? "least" : "most", low ? parameter->lowest : parameter->highest);
}

// A query has a list as "0,2".
static Status split_list(const char *text, int64_t *items, size_t most, size_t *count) {
    for (const char *at = text; *at; at += *at == ',') {
        at += strspn(at, " ");
        at = *count < most ? element_parse(at, at + strlen(at), DATATYPE_INT64, &items[(*count)++])
                           : NULL;
        if (!at || (*at != ',' && *at != '\0')) return STATUS_BAD_PARAMETER;
    }
    return STATUS_OK;
}

static Status read_list(const Parameter *parameter, const JsonDocument *document,
                        const json_t *node, int64_t *items, size_t most, size_t *count) {
    Status status = STATUS_OK;
    if (json_is_string(node))
        status = split_list(json_string_value(node), items, most, count);
    else if (json_document_scalar(document, node, DATATYPE_INT64, items) == STATUS_OK)
        *count = 1;
    else
        status = json_document_numbers(document, node, DATATYPE_INT64, items, most, count);
    if (status != STATUS_OK)
        return fail(STATUS_BAD_PARAMETER, "it must be a whole number, or list up to %zu", most);
    for (size_t i = 0; i < *count; i++) TRY(check_range(parameter, (double)items[i]));
    return STATUS_OK;
}

static Status read_pair(const Parameter *parameter, const JsonDocument *document,
                        const json_t *node, double *value) {
    int64_t items[2];
    size_t count = 0;
    TRY(read_list(parameter, document, node, items, COUNT_OF(items), &count));
    if (count == 0) return fail(STATUS_BAD_PARAMETER, "it must list one number or two");
    *value = PAIR(items[0], items[count - 1]);
    return STATUS_OK;
}

static Status read_value(const Parameter *parameter, const JsonDocument *document,
                         const json_t *node, double *value) {
    bool flag = false;
    int64_t integer = 0;
    switch (parameter->kind) {
    case PARAMETER_CHOICE: return read_choice(parameter, node, value);
    case PARAMETER_DATATYPE: return read_datatype(node, value);
    case PARAMETER_PAIR: return read_pair(parameter, document, node, value);
    case PARAMETER_DIMENSIONS:
    case PARAMETER_SHAPE: *value = 0; return STATUS_OK;
    case PARAMETER_FLAG:
        TRY(json_document_scalar(document, node, DATATYPE_BOOL, &flag));
        *value = flag;
        break;
    case PARAMETER_INTEGER:
        TRY(json_document_scalar(document, node, DATATYPE_INT64, &integer));
        *value = (double)integer;
        break;
    case PARAMETER_REAL: TRY(json_document_scalar(document, node, DATATYPE_FP64, value)); break;
    }
    return check_range(parameter, *value);
}

Status parameter_read(const Parameter *parameter, const char *kind, const JsonDocument *document,
                      const json_t *node, double *value) {
    if (read_value(parameter, document, node, value) == STATUS_OK) return STATUS_OK;
    return status_about(STATUS_BAD_PARAMETER, kind, parameter->name);
}

Status parameters_of(const json_t *owner, json_t **parameters) {
    *parameters = json_member(owner, "parameters");
    if (*parameters && !json_is_object(*parameters))
        return fail(STATUS_BAD_REQUEST, "\"parameters\" must be an object");
    return STATUS_OK;
}

static Status read_pattern(const JsonDocument *document, const json_t *node, Shape *shape) {
    Shape pattern;
    if (pattern_from_json(document, node, &pattern) != STATUS_OK) return STATUS_BAD_PARAMETER;
    shape->rank = pattern.rank;
    memcpy(shape->dims, pattern.dims, (size_t)pattern.rank * sizeof *pattern.dims);
    return STATUS_OK;
}

static Status read_dimensions(const Parameter *parameter, const JsonDocument *document,
                              const json_t *node, Dimensions *dimensions) {
    int64_t items[MAX_RANK];
    size_t count = 0;
    TRY(read_list(parameter, document, node, items, MAX_RANK, &count));
    for (size_t i = 0; i < count; i++) dimensions->items[dimensions->count++] = (int)items[i];
    return STATUS_OK;
}

static Status read_attribute(Attribute *attribute, const Operator *op, int index,
                             const JsonDocument *document, const json_t *node) {
    const Parameter *parameter = &op->parameters[index];
    double value = 0;
    TRY(parameter_read(parameter, "parameter", document, node, &value));
    attribute_set(attribute, index, parameter->kind, value);
    Status status = STATUS_OK;
    if (parameter->kind == PARAMETER_SHAPE)
        status = read_pattern(document, node, &attribute->shape);
    if (parameter->kind == PARAMETER_DIMENSIONS)
        status = read_dimensions(parameter, document, node, &attribute->dimensions);
    return status_about(status, "parameter", parameter->name);
}

static Status find_parameter(const Parameter *parameters, const char *key, int *index) {
    for (*index = 0; parameters[*index].name; ++*index)
        if (strcmp(parameters[*index].name, key) == 0) return STATUS_OK;
    NameList known = {0};
    for (int i = 0; parameters[i].name; i++) name_list_add(&known, parameters[i].name);
    return fail_unknown(STATUS_BAD_PARAMETER, "parameter", key, &known);
}

Status attributes_read(Attributes *attributes, const Operator *op, Parameters given) {
    attributes->count = 0;
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(given.object, key, node) {
        int index = 0;
        TRY(find_parameter(op->parameters, key, &index));
        TRY(read_attribute(&attributes->items[attributes->count++], op, index, given.document,
                           node));
    }
    return STATUS_OK;
}

void parameter_print(Text *text, const Parameter *parameter, double value) {
    switch (parameter->kind) {
    case PARAMETER_CHOICE: text_append_quoted(text, parameter->choices[(int)value]); break;
    case PARAMETER_FLAG: text_append_string(text, value != 0 ? "true" : "false"); break;
    case PARAMETER_INTEGER: text_printf(text, "%.0f", value); break;
    case PARAMETER_PAIR:
        text_printf(text, "[%zu,%zu]", pair_at(value, 0), pair_at(value, 1));
        break;
    default: elements_print(text, DATATYPE_FP64, &value, 1);
    }
}

static void print_dimensions(Text *text, const Dimensions *dimensions) {
    text_append_string(text, "[");
    for (int i = 0; i < dimensions->count; i++)
        text_printf(text, "%s%d", i > 0 ? "," : "", dimensions->items[i]);
    text_append_string(text, "]");
}

static void print_attribute(Text *text, const Parameter *parameter, const Attribute *attribute) {
    switch (attribute->kind) {
    case PARAMETER_PAIR:
    case PARAMETER_REAL: parameter_print(text, parameter, attribute->real); break;
    case PARAMETER_INTEGER: parameter_print(text, parameter, (double)attribute->integer); break;
    case PARAMETER_FLAG: parameter_print(text, parameter, attribute->flag); break;
    case PARAMETER_CHOICE: parameter_print(text, parameter, attribute->choice); break;
    case PARAMETER_DATATYPE: text_append_quoted(text, datatype_name(attribute->datatype)); break;
    case PARAMETER_SHAPE: text_append_string(text, shape_text(&attribute->shape).text); break;
    case PARAMETER_DIMENSIONS: print_dimensions(text, &attribute->dimensions); break;
    }
}

void attributes_print(Text *text, const Operator *op, const Attribute *attributes, size_t count) {
    text_append_string(text, "{");
    for (size_t i = 0; i < count; i++) {
        const Parameter *parameter = &op->parameters[attributes[i].parameter];
        text_printf(text, "%s\"%s\":", i > 0 ? "," : "", parameter->name);
        print_attribute(text, parameter, &attributes[i]);
    }
    text_append_string(text, "}");
}
