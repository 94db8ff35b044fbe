// The binding of a call to a function: one op, a request's steps, a stored program or a model.
#include "daemon/job/binding.h"

#include <stdlib.h>

typedef struct {
    Binding *binding;
    const Function *function;
    const Inference *request;
    Names passed_on; // the inputs that the graph lacks
    Names stored;    // the outputs that are
    Names targets;   // the tensors that they become
} Binder;

// The place of the input with that name. A program gets one more if its graph has none.
static Status find_input(Binder *binder, const char *name, size_t *input) {
    const Function *function = binder->function;
    if (function->op) return ports_find(&function->op->inputs, "input", name, input);
    if (names_get(&function->inputs, name, input) || names_get(&binder->passed_on, name, input))
        return STATUS_OK;
    *input = binder->binding->input_count++;
    binder->binding->inputs[*input].name = name;
    return names_set(&binder->passed_on, name, *input);
}

static bool is_bound(const Input *input) {
    return input->given || input->resident || input->frozen;
}

// For a tensor that the function itself names. A published program has its own.
static Status bind_tensor(Binding *binding, Input *input, const char *tensor) {
    const FrozenTensors *frozen = binding->linkage ? binding->linkage->tensors : NULL;
    if (!frozen) return claims_add(&binding->claims, tensor, ACCESS_READ, &input->resident);
    input->frozen = frozen_find(frozen, tensor);
    return input->frozen
               ? STATUS_OK
               : fail(STATUS_BAD_PROGRAM, "this version has no tensor \"%.255s\"", tensor);
}

static Input *link_tensors(Input *input, const FrozenTensors *tensors) {
    for (size_t i = 0; tensors && i < tensors->count; i++) input++->frozen = &tensors->items[i];
    return input;
}

void binding_link_models(const Binding *binding) {
    for (size_t i = 0; i < binding->function->use_count; i++) {
        const ModelLink *link = &binding->linkage->links[i];
        Input *first = &binding->inputs[binding->function->uses[i].first_input];
        first = link_tensors(first, link->weights);
        link_tensors(link_tensors(first, link->file->base_weights), link->file->constants);
    }
}

static Status check_is_declared(const Signature *signature, const char *name) {
    if (names_get(&signature->inputs, name, NULL)) return STATUS_OK;
    NameList known = {0};
    for (size_t i = 0; i < signature->defaults.input_count; i++)
        name_list_add(&known, signature->defaults.inputs[i].name);
    return fail_unknown(STATUS_BAD_REQUEST, "input", name, &known);
}

// Each declared input takes what the request gives it, or else what `input.NAME` did when stored.
static Status bind_defaults(Binder *binder) {
    const Inference *defaults = &binder->function->signature.defaults;
    Input *inputs = binder->binding->inputs;
    size_t input = 0;
    // The declarations come first in the list, so going backwards meets the bindings first.
    for (size_t i = defaults->input_count; i-- > 0;) {
        const RequestInput *each = &defaults->inputs[i];
        TRY(find_input(binder, each->name, &input));
        if (each->source == SOURCE_DECLARED)
            inputs[input].declaration = each;
        else if (!is_bound(&inputs[input]))
            TRY(bind_tensor(binder->binding, &inputs[input], each->resident));
    }
    for (size_t i = 0; i < binder->binding->input_count; i++)
        if (inputs[i].declaration && !is_bound(&inputs[i]))
            return fail(STATUS_MISSING_INPUT, "input \"%.255s\" is missing", inputs[i].name);
    return STATUS_OK;
}

static Status bind_inputs(Binder *binder) {
    const Function *function = binder->function;
    const Graph *graph = &function->graph;
    Binding *binding = binder->binding;
    for (; binding->input_count < graph->input_count; binding->input_count++)
        binding->inputs[binding->input_count] =
            (Input){graph->values[graph->inputs[binding->input_count]].name, .is_used = true};
    for (size_t i = 0; i < binder->request->input_count; i++) {
        const RequestInput *given = &binder->request->inputs[i];
        size_t input = 0;
        if (function->is_stored) TRY(check_is_declared(&function->signature, given->name));
        TRY(find_input(binder, given->name, &input));
        TRY(binding_give(binding, input, given));
    }
    return function->is_stored ? bind_defaults(binder) : STATUS_OK;
}

// An output is the last step's that has its name, or else an input, which is passed on.
static Status find_value(Binder *binder, const char *name, ValueId *value) {
    const Function *function = binder->function;
    const Graph *graph = &function->graph;
    size_t found = 0;
    if (function->op) {
        TRY(ports_find(&function->op->outputs, "output", name, &found));
        *value = graph->nodes[0].outputs[found];
        return STATUS_OK;
    }
    if (function->is_stored && !names_get(&function->signature.offered, name, NULL))
        return fail(STATUS_BAD_REQUEST, "the model has no output \"%.255s\"", name);
    if (binder->binding->lacks_tensors) return STATUS_OK;
    if (names_get(&function->outputs, name, &found)) {
        *value = (ValueId)found;
        return STATUS_OK;
    }
    TRY(find_input(binder, name, &found));
    binder->binding->inputs[found].is_used = true;
    *value = found < graph->input_count
                 ? graph->inputs[found]
                 : (ValueId)(graph->value_count + found - graph->input_count);
    return STATUS_OK;
}

static size_t add_output(Binding *binding, ValueId value, Keeping keeping) {
    binding->outputs[binding->output_count] = (Output){value, keeping};
    return binding->output_count++;
}

static void add_returned(const Binder *binder, ValueId value, Returned returned) {
    Binding *binding = binder->binding;
    returned.output = add_output(binding, value, KEPT_FOR_REPLY);
    binding->returned[binding->returned_count++] = returned;
}

size_t binding_find_returned(const Binding *binding, ValueId value) {
    size_t i = 0;
    while (i < binding->returned_count &&
           binding->outputs[binding->returned[i].output].value != value)
        i++;
    return i;
}

static Status add_stores(Binder *binder, const Inference *source) {
    Binding *binding = binder->binding;
    for (size_t i = 0; i < source->store_count; i++) {
        const RequestStore *store = &source->stores[i];
        ValueId value = NO_VALUE;
        TRY(find_value(binder, store->output, &value));
        if (names_get(&binder->stored, store->output, NULL)) continue;
        if (names_get(&binder->targets, store->resident, NULL))
            return fail(STATUS_BAD_REQUEST, "two outputs are stored as \"%s\"", store->resident);
        TRY(names_set(&binder->stored, store->output, 0));
        TRY(names_set(&binder->targets, store->resident, 0));
        Stored *stored = &binding->stored[binding->stored_count++];
        *stored = (Stored){store->output, add_output(binding, value, KEPT_AS_TENSOR)};
        TRY(claims_add(&binding->claims, store->resident, ACCESS_WRITE, &stored->target));
    }
    return STATUS_OK;
}

static size_t default_output_count(const Function *function) {
    if (function->op) return function->op->outputs.count;
    return function->is_stored ? function->signature.output_count : function->loose_end_count;
}

static const char *default_output_name(const Function *function, size_t index) {
    if (function->op) return function->op->outputs.items[index].port.name;
    if (function->is_stored) return function->signature.outputs[index].name;
    return function->graph.values[function->loose_ends[index]].name;
}

// A request that lists no outputs gets the function's own, but for those that it stores.
static Status add_replies(Binder *binder) {
    const Function *function = binder->function;
    const Inference *request = binder->request;
    const bool binary = request->binary_outputs || function->signature.defaults.binary_outputs;
    ValueId value = NO_VALUE;
    for (size_t i = 0; i < request->output_count; i++) {
        const RequestOutput *listed = &request->outputs[i];
        TRY(find_value(binder, listed->name, &value));
        add_returned(binder, value, (Returned){listed->name, listed->binary, listed});
    }
    for (size_t i = 0; request->output_count == 0 && i < default_output_count(function); i++) {
        const char *name = default_output_name(function, i);
        if (names_get(&binder->stored, name, NULL)) continue;
        TRY(find_value(binder, name, &value));
        add_returned(binder, value, (Returned){name, binary});
    }
    for (size_t i = 0; i < function->minimization_count; i++) {
        const ValueId loss = function->minimizations[i].loss;
        if (binding_find_returned(binder->binding, loss) == binder->binding->returned_count)
            add_returned(binder, loss, (Returned){0});
    }
    return STATUS_OK;
}

// Any other name in a program is a resident tensor's.
static Status bind_the_rest(const Binder *binder) {
    Binding *binding = binder->binding;
    const Graph *graph = &binder->function->graph;
    for (size_t i = 0; i < binding->input_count; i++) {
        Input *input = &binding->inputs[i];
        // A misspelt input would otherwise leave its step to read a resident tensor.
        if (!input->is_used && !binder->function->is_stored)
            return fail(STATUS_BAD_PROGRAM, "no step reads input \"%.255s\"", input->name);
        if (is_bound(input)) continue;
        const Status status = bind_tensor(binding, input, input->name);
        if (i >= graph->input_count) TRY(status_about(status, "output", input->name));
        if (i < graph->input_count) TRY(status_at(status, graph->values[graph->inputs[i]].origin));
    }
    return STATUS_OK;
}

// A run stores each generator's last state. One op alone may also be given a state as numbers.
static Status store_generator(Binder *binder, const Generator *generator) {
    Binding *binding = binder->binding;
    const Input *input = &binding->inputs[generator->input];
    if (!input->resident)
        return binder->function->op || input->given->source == SOURCE_DECLARED
                   ? STATUS_OK
                   : fail(STATUS_BAD_PROGRAM,
                          "the generator \"%s\" must be a resident tensor, for the run to advance",
                          input->name);
    const char *tensor = input->resident->slot.name;
    if (names_get(&binder->targets, tensor, NULL))
        return fail(STATUS_BAD_PROGRAM,
                    "the generator \"%s\" is also stored, or drawn from under another name",
                    tensor);
    TRY(names_set(&binder->targets, tensor, 0));
    Stored *stored = &binding->stored[binding->stored_count++];
    *stored = (Stored){input->name, add_output(binding, generator->state, KEPT_AS_TENSOR)};
    return claims_add(&binding->claims, tensor, ACCESS_WRITE, &stored->target);
}

static int compare_residents(const void *left, const void *right, void *inputs) {
    const size_t a = *(const size_t *)left;
    const size_t b = *(const size_t *)right;
    const uintptr_t first = (uintptr_t)((const Input *)inputs)[a].resident;
    const uintptr_t second = (uintptr_t)((const Input *)inputs)[b].resident;
    return first != second ? (first > second) - (first < second) : (a > b) - (a < b);
}

// Notes which inputs are one tensor under two names, since their gradients have to be summed.
static Status find_aliases(const Binding *binding) {
    size_t *order = calloc(binding->input_count + 1, sizeof *order);
    if (!order) return fail_out_of_host_memory();
    for (size_t i = 0; i < binding->input_count; i++) order[i] = i;
    qsort_r(order, binding->input_count, sizeof *order, compare_residents, binding->inputs);
    for (size_t i = 1; i < binding->input_count; i++) {
        const Resident *resident = binding->inputs[order[i]].resident;
        if (resident && resident == binding->inputs[order[i - 1]].resident)
            binding->specs[order[i]].same_as = binding->specs[order[i - 1]].same_as;
    }
    free(order);
    return STATUS_OK;
}

static Status bind_tensors(Binder *binder) {
    const Function *function = binder->function;
    const Inference *request = binder->request;
    const Inference *defaults = &function->signature.defaults;
    binding_link_models(binder->binding);
    if (!function->op) TRY(bind_the_rest(binder));
    for (size_t i = 0; i < function->generators.count; i++)
        TRY(store_generator(binder, &function->generators.items[i]));
    const bool may_alias = request->input_count + defaults->input_count > 0;
    const bool differentiates = function->minimization_count > 0 || function->gradients_steps > 0;
    return may_alias && differentiates ? find_aliases(binder->binding) : STATUS_OK;
}

static Status bind(Binder *binder) {
    const Function *function = binder->function;
    const Inference *request = binder->request;
    const Inference *defaults = &function->signature.defaults;
    const size_t returned = max_size(request->output_count, default_output_count(function)) +
                            function->minimization_count;
    const size_t stored = request->store_count + defaults->store_count + function->generators.count;
    const size_t passed_on = request->input_count + defaults->input_count + returned + stored;
    TRY(binding_make_room(binder->binding,
                          function->graph.input_count + (function->op ? 0 : passed_on), returned,
                          stored));
    TRY(bind_inputs(binder));
    TRY(add_stores(binder, request));
    TRY(add_replies(binder));
    if (function->is_stored) TRY(add_stores(binder, defaults));
    return bind_tensors(binder);
}

// Its inputs are in the order of the declarations, so a model's many weights cost it nothing.
static Status bind_data(Binder *binder) {
    Binding *binding = binder->binding;
    const Signature *signature = &binder->function->signature;
    const Inference *request = binder->request;
    TRY(binding_make_room(binding, request->input_count,
                          max_size(request->output_count, signature->output_count), 0));
    binding->input_count = request->input_count;
    for (size_t i = 0, place = 0; i < request->input_count; i++) {
        names_get(&signature->declared, request->inputs[i].name, &place);
        binding->inputs[place].declaration = &signature->defaults.inputs[place];
        TRY(binding_give(binding, place, &request->inputs[i]));
    }
    return add_replies(binder);
}

static Status with_binder(Binding *binding, Status (*work)(Binder *binder)) {
    Binder binder = {binding, binding->function, binding->request};
    const Status status = work(&binder);
    names_free(&binder.passed_on);
    names_free(&binder.stored);
    names_free(&binder.targets);
    return status;
}

Status binding_open(Binding *binding, Tenant *tenant, const Function *function,
                    const Inference *request, const Linkage *linkage) {
    *binding = (Binding){function, request, linkage, .claims.tenant = tenant};
    return with_binder(binding, bind);
}

Status binding_open_for_data(Binding *binding, Tenant *tenant, const Function *function,
                             const Inference *request, const Linkage *linkage) {
    *binding =
        (Binding){function, request, linkage, .claims.tenant = tenant, .lacks_tensors = true};
    return with_binder(binding, bind_data);
}
