#include "daemon/command/function.h"

#include "protocol/array.h"

static _Atomic uint64_t last_serial;

Status function_create(Function **function) {
    *function = malloc(sizeof **function);
    if (!*function) return fail_out_of_host_memory();
    **function = (Function){.serial = ++last_serial, .references = 1};
    return STATUS_OK;
}

Status function_create_for_op(const Operator *op, const Attribute *attributes, size_t count,
                              Function **function) {
    TRY(function_create(function));
    (*function)->op = op;
    Graph *graph = &(*function)->graph;
    ValueId inputs[MAX_PORTS];
    ValueId outputs[MAX_PORTS];
    for (size_t i = 0; i < op->inputs.count; i++)
        TRY(graph_add_input(graph, op->inputs.items[i].port.name, NULL, &inputs[i]));
    for (size_t i = 0; i < op->outputs.count; i++)
        TRY(graph_add_value(graph, op->outputs.items[i].port.name, &outputs[i]));
    return graph_add_drawing_node(
        graph, &(*function)->generators,
        &(Node){op, NULL, inputs, op->inputs.count, outputs, op->outputs.count, attributes, count});
}

Status function_add_use(Function *function, ModelUse use) {
    use.first_input = function->graph.input_count;
    Status status = pool_adopt(&function->strings, &use.model);
    if (status == STATUS_OK) status = ARRAY_APPEND(function->uses, function->use_count, use);
    if (status != STATUS_OK) network_release(use.network);
    TRY(status);
    ValueId id = NO_VALUE;
    for (size_t i = model_use_first_tensor(&use); i < use.network->tensor_count; i++)
        TRY(graph_add_input(&function->graph, use.network->tensors[i].name, use.origin, &id));
    return STATUS_OK;
}

static Status declare_input(Function *function, const NetworkPort *port) {
    Inference *defaults = &function->signature.defaults;
    const RequestInput declared = {port->name, SOURCE_DECLARED, port->type};
    ValueId id = NO_VALUE;
    TRY(names_set(&function->inputs, port->name, function->graph.input_count));
    TRY(graph_add_input(&function->graph, port->name, NULL, &id));
    return ARRAY_APPEND(defaults->inputs, defaults->input_count, declared);
}

Status function_create_for_network(Network *network, Function **function) {
    TRY(function_create(function));
    Function *created = *function;
    Graph *graph = &created->graph;
    for (size_t i = 0; i < network->input_count; i++)
        TRY(declare_input(created, &network->inputs[i]));
    TRY(function_add_use(created, (ModelUse){.network = network_retain(network)}));
    for (size_t i = 0; i < network->output_count; i++) {
        ValueId id = NO_VALUE;
        TRY(graph_add_value(graph, network->outputs[i].name, &id));
        TRY(names_set(&created->outputs, network->outputs[i].name, id));
        TRY(ARRAY_APPEND(created->loose_ends, created->loose_end_count, id));
    }
    return graph_add_node(graph, &(Node){network->op, NULL, graph->inputs, graph->input_count,
                                         created->loose_ends, created->loose_end_count});
}

Status function_declare_output(Function *function, const char *name, const ValueType *type) {
    Signature *signature = &function->signature;
    TRY(pool_adopt(&function->strings, &name));
    const Declaration output = {name, *type};
    return ARRAY_APPEND(signature->outputs, signature->output_count, output);
}

Status function_seal_signature(Function *function) {
    Signature *signature = &function->signature;
    const Inference *defaults = &signature->defaults;
    function->is_stored = true;
    for (size_t i = 0; i < defaults->input_count; i++) {
        TRY(names_set(&signature->inputs, defaults->inputs[i].name, i));
        if (defaults->inputs[i].source != SOURCE_DECLARED) continue;
        TRY(names_set(&signature->declared, defaults->inputs[i].name, i));
        signature->declared_count++;
    }
    for (size_t i = 0; i < signature->output_count; i++)
        TRY(names_set(&signature->offered, signature->outputs[i].name, i));
    for (size_t i = 0; i < defaults->store_count; i++)
        TRY(names_set(&signature->offered, defaults->stores[i].output, i));
    return STATUS_OK;
}

size_t function_bytes(const Function *function) {
    const Signature *signature = &function->signature;
    size_t minimizations = function->minimization_count * sizeof(Minimization);
    for (size_t i = 0; i < function->minimization_count; i++)
        minimizations += function->minimizations[i].options.override_count * sizeof(Override);
    return sizeof *function + graph_bytes(&function->graph) + function->strings.bytes +
           names_bytes(&function->inputs) + names_bytes(&function->outputs) +
           function->loose_end_count * sizeof(ValueId) + function->use_count * sizeof(ModelUse) +
           function->generators.count * sizeof(Generator) + minimizations +
           inference_bytes(&signature->defaults) + names_bytes(&signature->inputs) +
           names_bytes(&signature->declared) + names_bytes(&signature->offered) +
           signature->output_count * sizeof(Declaration);
}

void function_destroy(Function *function) {
    if (!function) return;
    Signature *signature = &function->signature;
    inference_free(&signature->defaults);
    names_free(&signature->inputs);
    names_free(&signature->declared);
    names_free(&signature->offered);
    free(signature->outputs);
    for (size_t i = 0; i < function->minimization_count; i++)
        step_options_free(&function->minimizations[i].options);
    free(function->minimizations);
    for (size_t i = 0; i < function->use_count; i++) network_release(function->uses[i].network);
    free(function->uses);
    free(function->loose_ends);
    free(function->survey);
    free(function->generators.items);
    names_free(&function->inputs);
    names_free(&function->outputs);
    graph_free(&function->graph);
    pool_free(&function->strings);
    free(function);
}
