// Metadata, configuration and statistics, in the forms that Triton gives them.
#include "daemon/http/routes.h"

static Status find_model(const Exchange *exchange, const Model **model) {
    return models_find(&exchange->service->models, exchange->name, model);
}

// The protocol has no way to say "any float type".
static const char *usual_datatype(const Port *port) {
    if (port->kind == PORT_INDEX || port->kind == PORT_TARGET) return "INT64";
    return port->kind == PORT_FLAGS ? "BOOL" : "FP32";
}

static void print_free_dims(Text *text, const Port *port) {
    text_append_string(text, "[-1");
    for (int i = 1; i < port->rank; i++) text_append_string(text, ",-1");
    text_append_string(text, "]");
}

static void print_ports(Text *text, const char *key, const ModelPorts *ports, bool as_config) {
    text_printf(text, ",\"%s\":[", key);
    for (int i = 0; i < ports->count; i++) {
        const Port *port = &ports->items[i].port;
        text_printf(text, "%s{\"name\":\"%s\",%s%s\",\"%s\":", i > 0 ? "," : "", port->name,
                    as_config ? "\"data_type\":\"TYPE_" : "\"datatype\":\"", usual_datatype(port),
                    as_config ? "dims" : "shape");
        print_free_dims(text, port);
        if (as_config && ports->items[i].role <= ROLE_UPSTREAM)
            text_printf(text, ",\"optional\":%s", port->optional ? "true" : "false");
        text_append_string(text, "}");
    }
    text_append_string(text, "]");
}

static Status describe_model(Exchange *exchange, bool as_config) {
    const Model *model = NULL;
    TRY(find_model(exchange, &model));
    Text *text = reply_text(exchange);
    text_printf(text, "{\"name\":\"%s\",\"platform\":\"tensord\",%s", model->name,
                as_config ? "\"backend\":\"tensord\",\"max_batch_size\":0"
                          : "\"versions\":[\"1\"]");
    print_ports(text, as_config ? "input" : "inputs", &model->inputs, as_config);
    print_ports(text, as_config ? "output" : "outputs", &model->outputs, as_config);
    text_append_string(text, "}");
    return STATUS_OK;
}

Status get_model(Exchange *exchange) {
    return describe_model(exchange, false);
}

Status get_model_config(Exchange *exchange) {
    return describe_model(exchange, true);
}

Status get_model_ready(Exchange *exchange) {
    const Model *model = NULL;
    TRY(find_model(exchange, &model));
    text_printf(reply_text(exchange), "{\"name\":\"%s\",\"ready\":true}", model->name);
    return STATUS_OK;
}

Status get_model_statistics(Exchange *exchange) {
    const Models *models = &exchange->service->models;
    const Model *first = models->items;
    if (exchange->name) TRY(find_model(exchange, &first));
    const Model *end = exchange->name ? first + 1 : first + models->count;
    Text *text = reply_text(exchange);
    text_append_string(text, "{\"model_stats\":[");
    for (const Model *model = first; model < end; model++) {
        if (model > first) text_append_string(text, ",");
        statistics_print(text, model->name, &exchange->account->statistics[model - models->items]);
    }
    text_append_string(text, "]}");
    return STATUS_OK;
}

Status list_models(Exchange *exchange) {
    const Models *models = &exchange->service->models;
    for (size_t i = 0; i < models->count; i++)
        text_printf(reply_text(exchange),
                    "%c{\"name\":\"%s\",\"version\":\"1\",\"state\":\"READY\"}", i > 0 ? ',' : '[',
                    models->items[i].name);
    text_append_string(reply_text(exchange), "]");
    return STATUS_OK;
}
