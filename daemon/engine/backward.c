// Reverse-mode differentiation: appends to a program the steps that take its loss back to the
// optimizer's parameters. Each is an op's own backward.
#include "daemon/engine/program.h"

#include "protocol/element.h"

static void fill_with_ones(Lane *lane, const Call *call) {
    uint64_t one = 0;
    element_parse_string("1", call->outputs[0].datatype, &one);
    lane->backend->fill(lane, &call->outputs[0], &one);
}

static const Op ones_like = {.name = "ones_like",
                             .inputs = {{"x"}},
                             .outputs = {{"y"}},
                             .plan = op_plan_like_input,
                             .forward = fill_with_ones};

static Step *append_step(Program *program, Call call, unsigned number) {
    Step *step = &program->steps[program->step_count++];
    *step = (Step){.number = number, .call = call};
    return step;
}

static Status append_op(Program *program, const Op *op, Value *a, Value *b, Value **result) {
    Step *step =
        append_step(program, op_call(op, program->tenant->device->backend), program->minimize_step);
    step->inputs[0] = a;
    step->inputs[1] = b;
    *result = step->outputs[0] = program_add_value(program, a->name);
    return step_plan(step);
}

// An upstream gradient, which only a `_grad` step reads, has no rule.
static Derivative derivative_by(const ModelPort *input) {
    return input->role == ROLE_INPUT ? input->port.derivative : DERIVATIVE_REFUSED;
}

static bool carries_training(Step *step, const ModelPort *input) {
    const Value *value = *step_port(step, input);
    return value && value->is_trained && derivative_by(input) != DERIVATIVE_CONSTANT;
}

static void mark_trained(Step *step) {
    const Model *model = step->model;
    bool is_trained = false;
    for (int i = 0; i < model->inputs.count; i++)
        is_trained |= carries_training(step, &model->inputs.items[i]);
    for (int i = 0; i < model->outputs.count; i++) {
        Value *output = *step_port(step, &model->outputs.items[i]);
        output->is_trained = is_trained && datatype_is_float(output->tensor.datatype);
    }
}

static bool any_has_gradient(Value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i] && values[i]->gradient) return true;
    return false;
}

// For a step that a gradient has reached. Bit i: it goes on to a parameter through input i.
static Status find_wanted(const Program *program, Step *step, unsigned *wanted) {
    const ModelPorts *inputs = &step->model->inputs;
    // There are no second derivatives, so what a `_grad` step returns as a gradient has no rule.
    const bool is_second = step->model->backward && any_has_gradient(step->gradients, MAX_INPUTS);
    for (const ModelPort *input = inputs->items; input < inputs->items + inputs->count; input++) {
        if (!carries_training(step, input)) continue;
        if (is_second || derivative_by(input) == DERIVATIVE_REFUSED)
            return program_about_step(program, op_refuse_gradient(input->port.name), step->number);
        *wanted |= 1U << input->index;
    }
    return STATUS_OK;
}

// Makes `step` give the gradients of its inputs, and adds each to what its value has so far.
static Status differentiate(Program *program, Step *step, unsigned wanted) {
    step->call.backward = true;
    step->call.wanted = wanted;
    for (int i = 0; i < MAX_INPUTS; i++)
        if (wanted >> i & 1) step->gradients[i] = program_add_value(program, step->inputs[i]->name);
    TRY(step_plan(step));
    for (int i = 0; i < MAX_INPUTS; i++) {
        if (!step->gradients[i]) continue;
        Value **total = &step->inputs[i]->gradient;
        if (*total)
            TRY(append_op(program, op_find("add"), *total, step->gradients[i], total));
        else
            *total = step->gradients[i];
    }
    return STATUS_OK;
}

static Status pass_back(Program *program, Step *forward) {
    const bool is_reached =
        any_has_gradient(forward->outputs, MAX_OUTPUTS) ||
        (forward->model->backward && any_has_gradient(forward->gradients, MAX_INPUTS));
    if (!is_reached) return STATUS_OK;
    unsigned wanted = 0;
    TRY(find_wanted(program, forward, &wanted));
    Step *step = append_step(program, forward->call, forward->number);
    for (int i = 0; i < MAX_INPUTS; i++) step->inputs[i] = forward->inputs[i];
    for (int i = 0; i < MAX_OUTPUTS && forward->outputs[i]; i++) {
        step->upstream[i] = forward->outputs[i]->gradient;
        // A loss writes its outputs again.
        if (step->call.op->is_loss)
            step->outputs[i] = program_add_value(program, forward->outputs[i]->name);
    }
    return differentiate(program, step, wanted);
}

// A loss op gives its value and its gradients in one pass, so that step needs no second one.
static Status start_from_loss(Program *program) {
    for (Step *step = program->steps; step < program->steps + program->forward_steps; step++) {
        if (step->outputs[0] != program->loss || !step->call.op->is_loss || step->model->backward)
            continue;
        unsigned wanted = 0;
        TRY(find_wanted(program, step, &wanted));
        return differentiate(program, step, wanted);
    }
    return append_op(program, &ones_like, program->loss, NULL, &program->loss->gradient);
}

static Status check_loss(const Program *program) {
    const Value *loss = program->loss;
    const Optimizer *optimizer = program->training.optimizer;
    if (!tensor_is_present(&loss->tensor))
        return fail(STATUS_BAD_PROGRAM, "no step computes the loss \"%s\"", loss->name);
    if (!datatype_is_float(loss->tensor.datatype) || tensor_count(&loss->tensor) != 1)
        return fail(STATUS_BAD_PROGRAM, "the loss \"%s\" is %s %s, and must be a scalar float",
                    loss->name, datatype_name(loss->tensor.datatype),
                    shape_text(&loss->tensor.shape).text);
    if (!loss->is_trained)
        return fail(STATUS_BAD_PROGRAM,
                    "the loss \"%s\" reaches none of the parameters of optimizer \"%s\"",
                    loss->name, optimizer->slot.name);
    return STATUS_OK;
}

Status program_add_backward(Program *program) {
    Training *training = &program->training;
    for (size_t i = 0; i < program->forward_steps; i++) mark_trained(&program->steps[i]);
    TRY(program_about_step(program, check_loss(program), program->minimize_step));
    TRY(start_from_loss(program));
    for (size_t i = program->forward_steps; i-- > 0;) TRY(pass_back(program, &program->steps[i]));
    for (Value *value = program->values; value < program->values + program->forward_values; value++)
        if (value->resident && value->gradient)
            training->gradients[training->gradient_count++] = (Gradient){value->gradient, value};
    return STATUS_OK;
}

void program_drop_backward(Program *program) {
    program->value_count = program->forward_values;
    program->step_count = program->forward_steps;
    program->training.gradient_count = 0;
    for (size_t i = 0; i < program->value_count; i++) program->values[i].gradient = NULL;
    for (Step *step = program->steps; step < program->steps + program->step_count; step++) {
        if (step->model->backward) continue;
        step->call.backward = false;
        for (int i = 0; i < MAX_INPUTS; i++) step->gradients[i] = NULL;
    }
}
