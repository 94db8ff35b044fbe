#include "daemon/import/infer_request.h"

#include "daemon/import/batching_options.h"
#include "daemon/import/step_options.h"
#include "daemon/import/steps.h"
#include "daemon/import/tensors.h"
#include "protocol/tensor_json.h"

#include <stdlib.h>

static Status read_flag(const InferRequest *request, const json_t *node, const char *name,
                        bool *flag) {
    if (!node) return STATUS_OK;
    return status_about(json_document_scalar(&request->document, node, DATATYPE_BOOL, flag),
                        "parameter", name);
}

static Status read_resident_name(const json_t *node, const char **name) {
    if (!json_is_string(node)) return fail(STATUS_BAD_NAME, "a tensor's name must be a string");
    *name = json_string_value(node);
    return name_check(*name);
}

static Status read_size(const InferRequest *request, const json_t *parameters, const char *name,
                        size_t *size) {
    const json_t *node = json_member(parameters, name);
    if (!node) return STATUS_OK;
    return status_about(json_document_scalar(&request->document, node, DATATYPE_UINT64, size),
                        "parameter", name);
}

#define SHARED_RANGE_KEYS "shared_memory_region", "shared_memory_byte_size", "shared_memory_offset"
// MLServer's clients put these on requests, inputs and outputs. They choose the Python type that a
// model sees, and carry HTTP headers, so no result here depends on them.
#define MLSERVER_KEYS "content_type", "headers"

static Status read_shared_range(const InferRequest *request, const json_t *parameters,
                                SharedRange *range) {
    const json_t *region = json_member(parameters, "shared_memory_region");
    const json_t *bytes = json_member(parameters, "shared_memory_byte_size");
    if (!region && !bytes && !json_member(parameters, "shared_memory_offset")) return STATUS_OK;
    if (!json_is_string(region) || !bytes)
        return fail(STATUS_BAD_PARAMETER, "shared memory needs a name in \"shared_memory_region\" "
                                          "and a size in \"shared_memory_byte_size\"");
    range->region = json_string_value(region);
    TRY(read_size(request, parameters, "shared_memory_byte_size", &range->bytes));
    return read_size(request, parameters, "shared_memory_offset", &range->offset);
}

static Status parse_input_object(InferRequest *request, json_t *node, RequestInput *input) {
    static const char *const keys[] = {"name", "datatype", "shape", "data", "parameters", NULL};
    // "binary_data" only repeats what the presence of a size says.
    static const char *const parameter_keys[] = {"binary_data_size", SHARED_RANGE_KEYS,
                                                 "binary_data", MLSERVER_KEYS, NULL};
    json_t *parameters = NULL;
    TRY(json_check_keys(node, "key", keys));
    TRY(parameters_of(node, &parameters));
    TRY(json_check_keys(parameters, "parameter", parameter_keys));
    TRY(tensor_import(&request->document, node, input));
    TRY(read_shared_range(request, parameters, &input->shared));
    const bool binary = json_member(parameters, "binary_data_size") != NULL;
    if (binary + (input->numbers.start != NULL) + (input->shared.region != NULL) != 1)
        return fail(STATUS_BAD_REQUEST, "it needs exactly one of \"data\" and the parameters "
                                        "\"binary_data_size\" and \"shared_memory_region\"");
    if (binary) input->source = SOURCE_BINARY;
    if (input->shared.region) input->source = SOURCE_SHARED;
    return read_size(request, parameters, "binary_data_size", &input->binary_size);
}

static Status parse_declaration(const InferRequest *request, json_t *node, RequestInput *input) {
    static const char *const keys[] = {"name", "datatype", "shape", NULL};
    const char *datatype = json_string_value(json_member(node, "datatype"));
    if (!datatype || !json_member(node, "shape"))
        return fail(STATUS_BAD_REQUEST, "it must be declared with a \"datatype\" and a \"shape\"");
    TRY(json_check_keys(node, "key", keys));
    input->source = SOURCE_DECLARED;
    TRY(datatype_parse(datatype, &input->type.datatype));
    return pattern_from_json(&request->document, json_member(node, "shape"), &input->type.shape);
}

static Status parse_input_value(InferRequest *request, json_t *node, RequestInput *input) {
    if (request->kind == REQUEST_DEFINITION) return parse_declaration(request, node, input);
    if (json_is_object(node)) return parse_input_object(request, node, input);
    if (!json_is_string(node)) return tensor_import(&request->document, node, input);
    input->source = SOURCE_RESIDENT;
    return read_resident_name(node, &input->resident);
}

static Status add_input(InferRequest *request, const char *name, json_t *node) {
    RequestInput *input = &request->inference.inputs[request->inference.input_count++];
    input->name = name;
    return status_about(parse_input_value(request, node, input), "input", name);
}

static Status parse_inputs(InferRequest *request, json_t *inputs) {
    const char *name = NULL;
    json_t *node = NULL;
    json_object_foreach(inputs, name, node) TRY(add_input(request, name, node));
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        node = json_array_get(inputs, i);
        name = json_string_value(json_object_get(node, "name"));
        if (!name) return fail(STATUS_BAD_REQUEST, "input %zu must be an object with a name", i);
        TRY(add_input(request, name, node));
    }
    return STATUS_OK;
}

static Status parse_output_object(InferRequest *request, json_t *node, RequestOutput *output) {
    static const char *const keys[] = {"name", "parameters", NULL};
    static const char *const declared_keys[] = {"name", "datatype", "shape", NULL};
    static const char *const parameter_keys[] = {"binary_data", SHARED_RANGE_KEYS, "classification",
                                                 MLSERVER_KEYS, NULL};
    json_t *parameters = NULL;
    if (request->kind == REQUEST_DEFINITION) return json_check_keys(node, "key", declared_keys);
    TRY(json_check_keys(node, "key", keys));
    TRY(parameters_of(node, &parameters));
    TRY(json_check_keys(parameters, "parameter", parameter_keys));
    TRY(read_shared_range(request, parameters, &output->shared));
    size_t classes = 0;
    TRY(read_size(request, parameters, "classification", &classes));
    if (classes > 0)
        return fail(STATUS_UNSUPPORTED,
                    "Triton's \"classification\" is not supported, so it must be 0");
    return read_flag(request, json_member(parameters, "binary_data"), "binary_data",
                     &output->binary);
}

static Status parse_outputs(InferRequest *request, json_t *node) {
    const json_t *outputs = json_document_list(&request->document, node);
    if (!outputs) return fail(STATUS_BAD_REQUEST, "\"outputs\" must be a list of names or objects");
    TRY(check_request_count(json_array_size(outputs), MAX_REQUEST_TENSORS, "outputs"));
    request->inference.outputs =
        calloc(json_array_size(outputs) + 1, sizeof *request->inference.outputs);
    if (!request->inference.outputs) return fail_out_of_host_memory();
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        json_t *each = json_array_get(outputs, i);
        RequestOutput *output = &request->inference.outputs[request->inference.output_count++];
        output->name = json_string_value(json_is_object(each) ? json_member(each, "name") : each);
        if (!output->name) return fail(STATUS_BAD_REQUEST, "output %zu has no name", i);
        output->binary = request->inference.binary_outputs && json_is_string(each);
        if (json_is_object(each))
            TRY(status_about(parse_output_object(request, each, output), "output", output->name));
    }
    return STATUS_OK;
}

static const char *after_prefix(const char *text, const char *prefix) {
    return starts_with(text, prefix) ? text + strlen(prefix) : NULL;
}

// Triton's and MLServer's clients may send these with any request.
static bool is_reserved(const char *key) {
    static const char *const reserved[] = {"sequence_id", "sequence_start", "sequence_end",
                                           MLSERVER_KEYS};
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (strcmp(key, reserved[i]) == 0) return true;
    return after_prefix(key, "triton_") != NULL;
}

static Status read_count(const InferRequest *request, const json_t *node, const char *name,
                         uint64_t *count) {
    if (json_is_null(node) ||
        json_document_scalar(&request->document, node, DATATYPE_UINT64, count) == STATUS_OK)
        return STATUS_OK;
    return status_about(STATUS_BAD_PARAMETER, "parameter", name);
}

static Status sort_parameter(InferRequest *request, const char *key, json_t *node) {
    const char *input_name = after_prefix(key, "input.");
    if (input_name) {
        RequestInput *input = &request->inference.inputs[request->inference.input_count++];
        *input = (RequestInput){.name = input_name, .source = SOURCE_RESIDENT};
        return status_about(read_resident_name(node, &input->resident), "parameter", key);
    }
    const char *output_name = after_prefix(key, "store.");
    if (output_name) {
        RequestStore *store = &request->inference.stores[request->inference.store_count++];
        store->output = output_name;
        return status_about(read_resident_name(node, &store->resident), "parameter", key);
    }
    if (strcmp(key, "binary_data_output") == 0)
        return read_flag(request, node, key, &request->inference.binary_outputs);
    if (strcmp(key, "profile") == 0)
        return read_flag(request, node, key, &request->inference.wants_profile);
    Urgency *urgency = &request->inference.urgency;
    if (strcmp(key, "priority") == 0) return read_count(request, node, key, &urgency->priority);
    if (strcmp(key, "timeout") == 0) return read_count(request, node, key, &urgency->timeout);
    if (is_reserved(key)) return STATUS_OK;
    if (!request->parameters) request->parameters = json_object();
    const bool kept = json_object_set_nocheck(request->parameters, key, node) == 0;
    return kept ? STATUS_OK : fail_out_of_host_memory();
}

static Status sort_parameters(InferRequest *request, json_t *parameters) {
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(parameters, key, node) TRY(sort_parameter(request, key, node));
    return STATUS_OK;
}

static Status make_room(InferRequest *request, size_t listed_inputs, json_t *parameters) {
    size_t bound_inputs = 0;
    size_t stores = 0;
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(parameters, key, node) {
        bound_inputs += starts_with(key, "input.");
        stores += starts_with(key, "store.");
    }
    // In a definition, "input.NAME" may be the default of an input that is also declared.
    TRY(request->kind == REQUEST_DEFINITION
            ? check_request_count(max_size(listed_inputs, bound_inputs), MAX_DECLARED_INPUTS,
                                  "inputs")
            : check_request_count(listed_inputs + bound_inputs, MAX_REQUEST_TENSORS, "inputs"));
    TRY(check_request_count(stores, MAX_REQUEST_TENSORS, "stored outputs"));
    const size_t extra = min_size(json_object_size(parameters), MAX_REQUEST_TENSORS) + 1;
    TRY(meter_charge(request->document.limits.meter,
                     (listed_inputs + extra) * sizeof *request->inference.inputs));
    request->inference.inputs = calloc(listed_inputs + extra, sizeof *request->inference.inputs);
    request->inference.stores = calloc(extra, sizeof *request->inference.stores);
    return request->inference.inputs && request->inference.stores ? STATUS_OK
                                                                  : fail_out_of_host_memory();
}

Status infer_request_parse(InferRequest *request, RequestKind kind, JsonSpan text,
                           JsonSpan known_steps, Meter meter) {
    static const char *const keys[] = {BATCHING_KEYS, "steps",      "id",         "inputs",
                                       "outputs",     "parameters", "model_name", NULL};
    static const size_t first_keys[] = {[REQUEST_DEFINITION] = 0,
                                        [REQUEST_PROGRAM] = BATCHING_KEY_COUNT,
                                        [REQUEST_CALL] = BATCHING_KEY_COUNT + 1};
    *request = (InferRequest){.kind = kind};
    TRY(json_document_parse_around(&request->document, text, known_steps,
                                   JSON_REQUEST_LIMITS(meter)));
    json_t *root = request->document.root;
    if (!json_is_object(root))
        return fail(STATUS_BAD_REQUEST, "the request must be a JSON object with \"inputs\"");
    TRY(json_check_keys(root, "key", keys + first_keys[kind]));
    request->steps = json_member(root, "steps");
    request->id = json_string_value(json_member(root, "id"));
    if (json_member(root, "id") && !request->id)
        return fail(STATUS_BAD_REQUEST, "\"id\" must be a string");

    json_t *inputs = json_member(root, "inputs");
    if (inputs && !json_is_object(inputs)) {
        inputs = json_document_list(&request->document, inputs);
        if (!inputs)
            return fail(STATUS_BAD_REQUEST, "\"inputs\" must be an object or a list of objects");
    }
    json_t *parameters = NULL;
    TRY(parameters_of(root, &parameters));
    TRY(make_room(request, json_array_size(inputs) + json_object_size(inputs), parameters));
    TRY(parse_inputs(request, inputs));
    TRY(sort_parameters(request, parameters));
    json_t *outputs = json_member(root, "outputs");
    return outputs ? parse_outputs(request, outputs) : STATUS_OK;
}

Status infer_request_from_query(InferRequest *request, json_t *query, size_t body_size) {
    *request = (InferRequest){.document.root = query, .inference.binary_outputs = true};
    TRY(make_room(request, 1, query));
    RequestInput *input = &request->inference.inputs[request->inference.input_count++];
    *input = (RequestInput){.source = SOURCE_BINARY, .binary_size = body_size};
    const char *datatype = json_string_value(json_object_get(query, "datatype"));
    const char *shape = json_string_value(json_object_get(query, "shape"));
    if (datatype) TRY(datatype_parse(datatype, &input->type.datatype));
    if (shape) TRY(shape_parse(shape, &input->type.shape));
    input->has_shape = shape != NULL;
    json_object_del(query, "datatype");
    json_object_del(query, "shape");
    return sort_parameters(request, query);
}

// The inputs that a raw body could feed. It needs there to be just one.
typedef struct {
    NameList names;
    const char *last;
    int count;
} Unbound;

static void note_if_unbound(Unbound *unbound, const Inference *given, const char *name) {
    if (inference_gives(given, name)) return;
    name_list_add(&unbound->names, name);
    unbound->last = name;
    unbound->count++;
}

Status infer_request_name_raw_input(InferRequest *request, const Function *function) {
    if (!function)
        return fail(STATUS_BAD_REQUEST, "a step takes no raw body: JSON must name its gradients");
    const Inference *defaults = &function->signature.defaults;
    const Ports *ports = function->op ? &function->op->inputs : NULL;
    RequestInput *raw = &request->inference.inputs[0];
    Unbound unbound = {0};
    for (size_t i = 0; ports && i < ports->count; i++)
        if (!ports->items[i].port.optional)
            note_if_unbound(&unbound, &request->inference, ports->items[i].port.name);
    for (size_t i = 0; i < defaults->input_count && unbound.count < MAX_PORTS; i++)
        if (!inference_gives(defaults, defaults->inputs[i].name))
            note_if_unbound(&unbound, &request->inference, defaults->inputs[i].name);
    raw->name = unbound.last;
    if (ports && !type_is_present(&raw->type)) raw->type.datatype = DATATYPE_FP32;
    if (unbound.count == 1) return STATUS_OK;
    return fail(STATUS_BAD_REQUEST,
                "a raw body feeds the one required input that no input.NAME binds, and this model "
                "has %d%s%s",
                unbound.count, unbound.count ? ": " : "", unbound.names.text);
}

Status infer_request_read_options(InferRequest *request, const Function *function) {
    return step_options_read(&request->inference.options, infer_request_parameters(request),
                             function->minimization_count == 0 ? TAKES_REPEAT
                                                               : OPTIONS_OF_TRAINING);
}

static Status import_definition(InferRequest *request, NetworkFinder finder, Function *function) {
    Status status = batching_options_read(&function->batching, &request->document);
    if (status == STATUS_OK)
        status = steps_import(function, &request->document, request->steps, finder);
    if (status == STATUS_OK) status = infer_request_read_options(request, function);
    TRY(inference_copy_strings(&request->inference, &function->strings));
    function->signature.defaults = request->inference;
    request->inference = (Inference){0};
    return status;
}

Status definition_import(JsonSpan text, Meter meter, NetworkFinder finder, Function **function) {
    TRY(function_create(function));
    InferRequest request;
    Status status = infer_request_parse(&request, REQUEST_DEFINITION, text, (JsonSpan){0}, meter);
    if (status == STATUS_OK) status = import_definition(&request, finder, *function);
    infer_request_free(&request);
    return status;
}

void infer_request_free(InferRequest *request) {
    json_decref(request->parameters);
    json_document_free(&request->document);
    inference_free(&request->inference);
    *request = (InferRequest){0};
}
