#include "daemon/job/trainings.h"

#include "daemon/runtime/execute.h"

#include <stdlib.h>

// The passes' positions on a lane come after every node's: first the sums, and then the steps.
enum { FIRST_SUM = MAX_NODES, FIRST_STEP = FIRST_SUM + MAX_OBJECTIVES };
_Static_assert(FIRST_STEP + MAX_OBJECTIVES <= (size_t)MAX_FAULT_POSITION,
               "a fault word must hold any position");

size_t trainings_find(const Trainings *trainings, const Optimizer *optimizer) {
    size_t i = 0;
    while (i < trainings->count && trainings->items[i].optimizer != optimizer) i++;
    return i;
}

static Status open_next(Trainings *trainings, Tenant *tenant, const Function *function,
                        const StepOptions *requested, bool is_flush) {
    const size_t index = trainings->count++;
    Training *training = &trainings->items[index];
    *training = (Training){.tenant = tenant, .is_flush = is_flush};
    if (function) {
        training->origin = function->minimizations[index].origin;
        TRY(step_options_merge(&training->options, &function->signature.defaults.options));
        TRY(step_options_merge(&training->options, &function->minimizations[index].options));
    }
    TRY(step_options_merge(&training->options, requested));
    TRY(training_open(training));
    trainings->slots[index] = &training->optimizer->slot;
    for (const Training *earlier = trainings->items; earlier < training; earlier++)
        if (earlier->optimizer == training->optimizer)
            return fail(STATUS_BAD_PROGRAM,
                        "%s already steps optimizer \"%s\": minimize the sum of the two losses",
                        earlier->origin, training->optimizer->slot.name);
    return STATUS_OK;
}

static int compare_addresses(const void *left, const void *right) {
    const uintptr_t a = (uintptr_t)*(Slot *const *)left;
    const uintptr_t b = (uintptr_t)*(Slot *const *)right;
    return (a > b) - (a < b);
}

Status trainings_open(Trainings *trainings, Tenant *tenant, const Function *function,
                      const StepOptions *requested, bool is_flush) {
    const size_t count = function ? function->minimization_count : 1;
    if (count == 0) return STATUS_OK;
    if (count > 1 && requested->optimizer)
        return fail(STATUS_BAD_PARAMETER,
                    "parameter \"optimizer\": each of the %zu minimize steps names its own", count);
    trainings->items = calloc(count, sizeof(Training));
    trainings->slots = (Slot **)calloc(count, sizeof(Slot *));
    if (!trainings->items || !trainings->slots) return fail_out_of_host_memory();
    for (size_t i = 0; i < count; i++) {
        const Status status = open_next(trainings, tenant, function, requested, is_flush);
        TRY(status_at(status, trainings->items[i].origin));
    }
    qsort((void *)trainings->slots, count, sizeof(Slot *), compare_addresses);
    return STATUS_OK;
}

void trainings_close(Trainings *trainings) {
    for (size_t i = 0; i < trainings->count; i++) training_close(&trainings->items[i]);
    free(trainings->items);
    free((void *)trainings->slots);
    *trainings = (Trainings){0};
}

Status trainings_lock(const Trainings *trainings, Access access) {
    for (size_t i = 0; i < trainings->count; i++) slot_lock(trainings->slots[i], access);
    return trainings_check_exist(trainings);
}

Status trainings_check_exist(const Trainings *trainings) {
    for (size_t i = 0; i < trainings->count; i++)
        TRY(status_at(optimizer_check_exists(trainings->items[i].optimizer),
                      trainings->items[i].origin));
    return STATUS_OK;
}

void trainings_unlock(const Trainings *trainings) {
    for (size_t i = 0; i < trainings->count; i++) slot_unlock(trainings->slots[i]);
}

Status trainings_claim(const Trainings *trainings, Binding *binding) {
    for (size_t i = 0; i < trainings->count; i++) {
        const Training *training = &trainings->items[i];
        TRY(status_at(training_claim_round(training, &binding->claims), training->origin));
        if (binding->function) claims_write_parameters(&binding->claims, training->optimizer);
    }
    return STATUS_OK;
}

Status trainings_open_run(const Trainings *trainings) {
    for (size_t i = 0; i < trainings->count; i++)
        TRY(status_at(training_open_run(&trainings->items[i]), trainings->items[i].origin));
    return STATUS_OK;
}

void trainings_close_run(const Trainings *trainings) {
    for (size_t i = 0; i < trainings->count; i++) training_close_run(&trainings->items[i]);
}

static size_t gradient_count(const Binding *binding, const Plan *plan) {
    return plan ? plan->trained_count : binding->input_count;
}

// The plan's gradients are its last outputs.
static size_t gradient_output(const Plan *plan, size_t gradient) {
    return plan->output_count - plan->trained_count + gradient;
}

// The training that takes it.
static size_t taker_of(const Binding *binding, const Plan *plan, size_t gradient) {
    return plan ? binding->specs[plan->trained[gradient]].objective : 0;
}

static Status add_gradient(Training *training, Transaction *transaction, const Binding *binding,
                           const Plan *plan, size_t gradient) {
    const Input *input = &binding->inputs[plan ? plan->trained[gradient] : gradient];
    const ValueType *type =
        plan ? plan_output_type(plan, gradient_output(plan, gradient)) : &input->type;
    return training_add_gradient(training, transaction, plan ? input->resident : input->param,
                                 type->datatype);
}

Status trainings_add(const Trainings *trainings, Transaction *transaction, const Binding *binding,
                     const Plan *plan) {
    const size_t gradients = gradient_count(binding, plan);
    size_t counts[MAX_OBJECTIVES] = {0};
    for (size_t i = 0; i < gradients; i++) counts[taker_of(binding, plan, i)]++;
    for (size_t i = 0; i < trainings->count; i++)
        TRY(training_begin(&trainings->items[i], transaction, counts[i],
                           !plan && binding->returned_count > 0));
    for (size_t i = 0; i < gradients; i++)
        TRY(add_gradient(&trainings->items[taker_of(binding, plan, i)], transaction, binding, plan,
                         i));
    for (size_t i = 0; i < trainings->count; i++)
        TRY(training_end(&trainings->items[i], transaction));
    return STATUS_OK;
}

// One lane runs its launches in turn, so all passes share it.
size_t trainings_scratch_bytes(const Trainings *trainings) {
    size_t most = 0;
    for (size_t i = 0; i < trainings->count; i++) {
        most = max_size(most, update_scratch(&trainings->items[i].sum.update));
        most = max_size(most, update_scratch(&trainings->items[i].step.update));
    }
    return most;
}

typedef enum { CHECK_ONLY, CHECK_AND_WRITE } Effect;

static void queue_pass(Lane *lane, Update update, size_t position, Effect effect) {
    if (update.chunk_count == 0 || (effect == CHECK_ONLY && !update.check_finite)) return;
    if (effect == CHECK_ONLY) update.has_precision[0] = update.has_precision[1] = false;
    lane->position = (unsigned)position;
    lane->backend->update(lane, &update);
}

// The one pass of a training that writes what cannot be undone.
static Update *lasting_update(Training *training) {
    return training->submission.takes_step ? &training->step.update : &training->sum.update;
}

static void queue_lasting_pass(const Trainings *trainings, size_t index, Lane *lane,
                               Effect effect) {
    Training *training = &trainings->items[index];
    const size_t first = training->submission.takes_step ? FIRST_STEP : FIRST_SUM;
    queue_pass(lane, *lasting_update(training), first + index, effect);
}

void trainings_signal_checks(const Trainings *trainings) {
    lasting_update(trainings->items)->signals_checks = true;
}

void trainings_queue(const Trainings *trainings, Lane *lane, const Binding *binding,
                     const Plan *plan, void *scratch, double *norms) {
    size_t counts[MAX_OBJECTIVES] = {0};
    for (size_t i = 0; i < gradient_count(binding, plan); i++) {
        const size_t taker = taker_of(binding, plan, i);
        training_set_gradient(&trainings->items[taker], counts[taker]++,
                              plan
                                  ? plan_output(plan, binding->bases, gradient_output(plan, i)).data
                                  : binding->bases[FIRST_INPUT_BASE + i]);
    }
    // A fault stops all later writes, so the other checks come before the first training's.
    for (size_t i = 0; i < trainings->count; i++) {
        Training *training = &trainings->items[i];
        training->sum.update.scratch = training->step.update.scratch = scratch;
        training->step.update.grad_norm = &norms[i];
        // A round's last submission adds to a copy.
        if (training->submission.takes_step)
            queue_pass(lane, training->sum.update, FIRST_SUM + i, CHECK_AND_WRITE);
        if (i > 0) queue_lasting_pass(trainings, i, lane, CHECK_ONLY);
    }
    for (size_t i = 0; i < trainings->count; i++)
        queue_lasting_pass(trainings, i, lane, CHECK_AND_WRITE);
}

void trainings_note_norms(const Trainings *trainings) {
    for (size_t i = 0; i < trainings->count; i++) {
        const Update *step = &trainings->items[i].step.update;
        if (step->chunk_count > 0 && step->max_grad_norm > 0)
            trainings->items[i].outcome.grad_norm = *step->grad_norm;
    }
}

Status trainings_explain_fault(const Trainings *trainings, Fault fault) {
    const Training *training = &trainings->items[(fault.position - FIRST_SUM) % MAX_OBJECTIVES];
    const UpdatePass *pass = fault.position < FIRST_STEP ? &training->sum : &training->step;
    return status_at(fail(STATUS_BAD_GRADIENT,
                          "the gradient of \"%s\" holds NaN, an infinity or a value too large to "
                          "square; nothing was changed",
                          pass->params[fault.index]->tensor->slot.name),
                     training->origin);
}
