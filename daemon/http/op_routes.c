// The op table, for people and for tools.
#include "daemon/http/routes.h"
#include "daemon/import/parameters.h"

#include <math.h>

static void print_ports(Text *text, const char *key, const Port *ports, bool are_inputs) {
    static const char *const kinds[] = {[PORT_FLOAT] = "float",       [PORT_INDEX] = "index",
                                        [PORT_TARGET] = "target",     [PORT_NUMBER] = "number",
                                        [PORT_BOUNDARIES] = "number", [PORT_FLAGS] = "any",
                                        [PORT_ARITHMETIC] = "number", [PORT_ANY] = "any",
                                        [PORT_REAL] = "number",       [PORT_OPERAND] = "any"};
    text_printf(text, ",\"%s\":[", key);
    for (const Port *port = ports; port->name; port++) {
        text_printf(text, "%s{\"name\":\"%s\"", port > ports ? "," : "", port->name);
        if (are_inputs)
            text_printf(text, ",\"kind\":\"%s\",\"optional\":%s", kinds[port->kind],
                        port->optional ? "true" : "false");
        if (port->rank > 0) text_printf(text, ",\"rank\":%d", port->rank);
        if (are_inputs && port->gradient) text_printf(text, ",\"gradient\":\"%s\"", port->gradient);
        text_append_string(text, "}");
    }
    text_append_string(text, "]");
}

static void print_parameter(Text *text, const Parameter *parameter) {
    static const char *const kinds[] = {[PARAMETER_REAL] = "real",
                                        [PARAMETER_INTEGER] = "integer",
                                        [PARAMETER_FLAG] = "flag",
                                        [PARAMETER_CHOICE] = "choice",
                                        [PARAMETER_DATATYPE] = "datatype",
                                        [PARAMETER_SHAPE] = "shape",
                                        [PARAMETER_DIMENSIONS] = "dimensions",
                                        [PARAMETER_PAIR] = "pair"};
    text_printf(text, "{\"name\":\"%s\",\"kind\":\"%s\",\"required\":%s", parameter->name,
                kinds[parameter->kind], isnan(parameter->fallback) ? "true" : "false");
    if (isfinite(parameter->fallback)) {
        text_append_string(text, ",\"default\":");
        parameter_print(text, parameter, parameter->fallback);
    }
    for (const char *const *choice = parameter->choices; choice && *choice; choice++)
        text_printf(text, "%s\"%s\"%s", choice == parameter->choices ? ",\"choices\":[" : ",",
                    *choice, choice[1] ? "" : "]");
    text_append_string(text, "}");
}

static void print_op(Text *text, const Op *op) {
    text_printf(text, "{\"name\":\"%s\",\"summary\":", op->name);
    text_append_quoted(text, op->summary);
    print_ports(text, "inputs", op->inputs, true);
    print_ports(text, "outputs", op->outputs, false);
    text_append_string(text, ",\"parameters\":[");
    for (const Parameter *parameter = op->parameters; parameter->name; parameter++) {
        if (parameter > op->parameters) text_append_string(text, ",");
        print_parameter(text, parameter);
    }
    text_append_string(text, "]}");
}

Status list_ops(Exchange *exchange) {
    Text *text = reply_text(exchange);
    text_append_string(text, "{\"ops\":[");
    for (size_t i = 0; i < op_count(); i++) {
        if (i > 0) text_append_string(text, ",");
        print_op(text, op_at(i));
    }
    text_append_string(text, "]}");
    return STATUS_OK;
}

Status get_op(Exchange *exchange) {
    const Op *op = op_find(exchange->name);
    if (!op)
        return fail(STATUS_NOT_FOUND, "unknown op \"%s\"; GET /v2/ops lists them", exchange->name);
    print_op(reply_text(exchange), op);
    return STATUS_OK;
}
