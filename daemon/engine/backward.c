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

static bool is_differentiable(const Step *step) {
    return step->call.op->backward && !step->model->backward;
}

// Bit i: a gradient would reach a parameter through input i.
static unsigned trained_inputs(const Step *step) {
    unsigned mask = 0;
    for (int i = 0; is_differentiable(step) && i < MAX_INPUTS; i++)
        if (step->inputs[i] && step->inputs[i]->is_trained && step->call.op->inputs[i].gradient)
            mask |= 1U << i;
    return mask;
}

static void mark_trained(Program *program) {
    for (Step *step = program->steps; step < program->steps + program->forward_steps; step++)
        for (int i = 0; i < MAX_OUTPUTS && step->outputs[i]; i++)
            step->outputs[i]->is_trained =
                trained_inputs(step) && datatype_is_float(step->outputs[i]->tensor.datatype);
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

static Status pass_back(Program *program, const Step *forward) {
    bool is_reached = false;
    for (int i = 0; i < MAX_OUTPUTS && forward->outputs[i]; i++)
        is_reached |= forward->outputs[i]->gradient != NULL;
    if (!is_reached) return STATUS_OK;
    Step *step = append_step(program, forward->call, forward->number);
    for (int i = 0; i < MAX_INPUTS; i++) step->inputs[i] = forward->inputs[i];
    for (int i = 0; i < MAX_OUTPUTS && forward->outputs[i]; i++) {
        step->upstream[i] = forward->outputs[i]->gradient;
        // A loss writes its outputs again.
        if (step->call.op->is_loss)
            step->outputs[i] = program_add_value(program, forward->outputs[i]->name);
    }
    return differentiate(program, step, trained_inputs(forward));
}

// A loss op gives its value and its gradients in one pass, so that step needs no second one.
static Status start_from_loss(Program *program) {
    for (Step *step = program->steps; step < program->steps + program->forward_steps; step++)
        if (step->outputs[0] == program->loss && step->call.op->is_loss)
            return differentiate(program, step, trained_inputs(step));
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
    mark_trained(program);
    TRY(check_loss(program));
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
