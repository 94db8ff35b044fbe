#include "daemon/job/training.h"

#include <inttypes.h>
#include <stdlib.h>

// Subtracting -1 times the gradient adds it, for any number of tensors in one launch.
static const UpdateSettings adding = {.algorithm = ALGORITHM_SGD, .lr = -1};

Status training_open(Training *training) {
    Tenant *tenant = training->tenant;
    const StepOptions *options = &training->options;
    if (!options->optimizer)
        return fail(STATUS_BAD_PARAMETER, "parameter \"optimizer\" must name an optimizer");
    Slot *slot = NULL;
    TRY(registry_pin(&tenant->optimizers, options->optimizer, &slot));
    training->optimizer = (Optimizer *)slot;
    registry_lock(&tenant->optimizers);
    const Status status = optimizer_check_exists(training->optimizer);
    registry_unlock(&tenant->optimizers);
    return status;
}

void training_close(Training *training) {
    if (training->optimizer) slot_unpin(&training->optimizer->slot);
    training->optimizer = NULL;
    step_options_free(&training->options);
}

Status training_check_options(const Training *training) {
    StepSettings settings = {0};
    registry_lock(&training->tenant->optimizers);
    Status status = optimizer_check_exists(training->optimizer);
    if (status == STATUS_OK)
        status = step_settings_resolve(&settings, &training->optimizer->definition, NULL,
                                       &training->options);
    registry_unlock(&training->tenant->optimizers);
    step_settings_free(&settings);
    return status;
}

static double shared_setting(const Training *training, Setting setting) {
    return settings_resolve(&training->optimizer->definition.shared, NULL).values[setting];
}

// Those in the round once this one is counted.
static size_t submissions(const Training *training) {
    return optimizer_pending(training->optimizer) + !training->is_flush;
}

static bool takes_step(const Training *training) {
    const double needed = training->is_flush ? 1 : shared_setting(training, SETTING_ACCUMULATE);
    return (double)submissions(training) >= needed;
}

static Status check_turn(const Training *training) {
    const Optimizer *optimizer = training->optimizer;
    const StepOptions *options = &training->options;
    if (!training->has_run && options->has_expected_step &&
        options->expected_step != optimizer->step)
        return fail(STATUS_STEP_MISMATCH,
                    "\"expected_step\" is %" PRId64 ", and optimizer \"%s\" is at step %" PRId64,
                    options->expected_step, optimizer->slot.name, optimizer->step);
    if (!training->is_flush && round_has_worker(optimizer->round, options->worker))
        return fail(STATUS_ALREADY_APPLIED, "worker \"%s\" has already submitted in this round",
                    options->worker);
    return STATUS_OK;
}

// A round's sums stay at the scale of its first submission, unless a flush says another.
static double round_scale(const Training *training) {
    const Round *round = training->optimizer->round;
    const bool is_own = !round || (training->is_flush && training->options.grad_scale > 0);
    return step_options_grad_scale(is_own ? &training->options : &round->options);
}

// A later run may take the step, by when nothing more can be claimed.
Status training_claim_round(const Training *training, Claims *claims) {
    const Optimizer *optimizer = training->optimizer;
    const Definition *definition = &optimizer->definition;
    for (size_t i = 0; optimizer->round && i < definition->param_count; i++)
        if (definition->params[i].in_round &&
            (training->options.repeat > 1 || takes_step(training)))
            TRY(claims_add(claims, definition->params[i].tensor->slot.name, ACCESS_WRITE, NULL));
    return STATUS_OK;
}

Status training_open_run(Training *training) {
    Optimizer *optimizer = training->optimizer;
    // A flush stands in for the last submission, whose settings are therefore its defaults.
    const Round *round = optimizer->round;
    TRY(step_settings_resolve(&training->settings, &optimizer->definition,
                              training->is_flush && round ? &round->options : NULL,
                              &training->options));
    TRY(check_turn(training));
    training->round_scale = round_scale(training);
    training->submission =
        (Submission){optimizer, takes_step(training), .groups = training->settings.groups};
    return STATUS_OK;
}

static Status pass_open(const Training *training, UpdatePass *pass, size_t capacity,
                        double grad_scale) {
    TRY(update_init(&pass->update, capacity));
    pass->update.check_finite = shared_setting(training, SETTING_CHECK_FINITE) != 0;
    pass->update.grad_scale = grad_scale;
    pass->params = (Param **)calloc(capacity + 1, sizeof *pass->params);
    return pass->params ? STATUS_OK : fail_out_of_host_memory();
}

static void pass_add(UpdatePass *pass, Param *param, UpdateTensor tensor,
                     const UpdateSettings *settings, int64_t steps_taken) {
    tensor.count = shape_count(&param->tensor->contents.shape);
    pass->params[pass->update.tensor_count] = param;
    update_add(&pass->update, tensor, settings, steps_taken);
}

static void pass_close(UpdatePass *pass) {
    update_free(&pass->update);
    free((void *)pass->params);
    pass->params = NULL;
}

// The last submission adds to a copy, so that a refused step leaves the round as it was.
static Status open_sums(Training *training, Transaction *transaction) {
    Submission *submission = &training->submission;
    Round *round = training->optimizer->round;
    Buffer *sums = round ? round->sums : NULL;
    if (!round) {
        TRY(round_create(training->tenant, training->optimizer->definition.sum_bytes,
                         &submission->round));
        sums = submission->round->sums;
    } else if (!submission->takes_step) {
        TRY(transaction_write(transaction, &round->sums, &sums));
    } else if (!training->is_flush) {
        return buffer_clone(round->sums, &training->sums);
    }
    training->sums = buffer_retain(sums);
    return STATUS_OK;
}

// A setting of this step alone may need state that the parameter has not had so far.
static Status write_state(const Training *training, Transaction *transaction, Param *param,
                          StateKind kind, Buffer **writable) {
    if (param->state[kind]) return transaction_write(transaction, &param->state[kind], writable);
    TRY(buffer_create_zeroed(training->tenant, param_state_bytes(param), writable));
    return transaction_add(
        transaction,
        (Change){CHANGE_BUFFER, .buffer = {&param->state[kind], *writable, training->optimizer}});
}

static Status add_to_step(Training *training, Transaction *transaction, Param *param,
                          Tensor gradient) {
    const Datatype datatype = param->tensor->contents.datatype;
    const UpdateSettings *settings = &training->settings.groups[param->group];
    Buffer *writable = NULL;
    TRY(transaction_write_tensor(transaction, param->tensor, &writable));
    if (training->moved) training->moved[param->tensor->position] = writable;
    UpdateTensor tensor = {.parameter = writable->data,
                           .gradient = gradient.data,
                           .datatype = (uint8_t)datatype,
                           .gradient_datatype = (uint8_t)gradient.datatype};
    for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
        if (!update_uses_state(settings, datatype, kind)) continue;
        TRY(write_state(training, transaction, param, kind, &writable));
        tensor.state[kind] = writable->data;
    }
    pass_add(&training->step, param, tensor, settings,
             settings->algorithm == ALGORITHM_SGD ? param->momentum_steps : param->steps);
    return STATUS_OK;
}

static Tensor sum_of(const Training *training, const Param *param) {
    return (Tensor){.data = training->sums->data + param->sum_offset,
                    .datatype = datatype_computed(param->tensor->contents.datatype)};
}

static Status open_step(Training *training, Transaction *transaction, size_t gradient_count) {
    const Definition *definition = &training->optimizer->definition;
    TRY(pass_open(training, &training->step,
                  training->sums ? definition->param_count : gradient_count,
                  training->round_scale * (double)submissions(training)));
    training->step.update.max_grad_norm = shared_setting(training, SETTING_MAX_GRAD_NORM);
    // Every parameter with a gradient anywhere in the round takes the step.
    for (size_t i = 0; training->sums && i < definition->param_count; i++) {
        Param *param = &definition->params[i];
        if (param->in_round)
            TRY(add_to_step(training, transaction, param, sum_of(training, param)));
    }
    return STATUS_OK;
}

Status training_begin(Training *training, Transaction *transaction, size_t gradient_count,
                      bool notes_moved) {
    if (notes_moved) {
        training->moved =
            (Buffer **)calloc(training->optimizer->definition.param_count, sizeof(Buffer *));
        if (!training->moved) return fail_out_of_host_memory();
    }
    if (shared_setting(training, SETTING_ACCUMULATE) > 1 && submissions(training) > 0) {
        TRY(open_sums(training, transaction));
        TRY(pass_open(training, &training->sum, gradient_count,
                      step_options_grad_scale(&training->options) / training->round_scale));
    }
    return training->submission.takes_step ? open_step(training, transaction, gradient_count)
                                           : STATUS_OK;
}

Status training_add_gradient(Training *training, Transaction *transaction, const Resident *param,
                             Datatype datatype) {
    Param *trained = &training->optimizer->definition.params[param->position];
    if (!training->sums)
        return add_to_step(training, transaction, trained, (Tensor){.datatype = datatype});
    const Tensor sum = sum_of(training, trained);
    const UpdateTensor tensor = {.parameter = sum.data,
                                 .datatype = (uint8_t)sum.datatype,
                                 .gradient_datatype = (uint8_t)datatype};
    pass_add(&training->sum, trained, tensor, &adding, 0);
    if (!training->submission.takes_step || trained->in_round) return STATUS_OK;
    return add_to_step(training, transaction, trained, sum);
}

static Round *round_of(const Training *training) {
    return training->submission.round ? training->submission.round : training->optimizer->round;
}

static Status join_round(Training *training) {
    Submission *submission = &training->submission;
    const char *worker = training->options.worker;
    submission->options.grad_scale = training->round_scale;
    TRY(step_settings_list(&training->settings, &submission->options));
    TRY(round_make_room(round_of(training), 1, &submission->options));
    return worker[0] ? round_enrol(round_of(training), worker, &submission->worker) : STATUS_OK;
}

Status training_end(Training *training, Transaction *transaction) {
    Submission *submission = &training->submission;
    // A flush with nothing pending does nothing.
    if (!submission->takes_step && !training->sums) return STATUS_OK;
    if (!submission->takes_step) TRY(join_round(training));
    const UpdatePass *pass = submission->takes_step ? &training->step : &training->sum;
    submission->params = pass->params;
    submission->param_count = pass->update.tensor_count;
    return transaction_add(transaction, (Change){CHANGE_SUBMISSION, .submission = submission});
}

void training_set_gradient(Training *training, size_t index, const void *data) {
    (training->sums ? &training->sum : &training->step)->update.tensors[index].gradient = data;
}

Buffer *training_moved_buffer(const Training *training, const Resident *param) {
    Buffer *moved = training->moved[param->position];
    return moved ? moved : param->contents.buffer;
}

void training_note_outcome(Training *training) {
    training->has_run = true;
    training->outcome.applied = training->submission.takes_step;
    training->outcome.step = training->optimizer->step;
    training->outcome.pending = optimizer_pending(training->optimizer);
    training->outcome.has_grad_norm = training->step.update.max_grad_norm > 0;
}

void training_close_run(Training *training) {
    Submission *submission = &training->submission;
    if (submission->worker) round_withdraw(round_of(training), submission->worker);
    buffer_release(training->sums);
    training->sums = NULL;
    round_destroy(submission->round);
    step_options_free(&submission->options);
    *submission = (Submission){0};
    pass_close(&training->sum);
    pass_close(&training->step);
    step_settings_free(&training->settings);
    free((void *)training->moved);
    training->moved = NULL;
}
