#include "daemon/engine/training.h"

#include "protocol/json_memory.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

// Subtracting -1 times the gradient adds it, for any number of tensors in one launch.
static const UpdateSettings adding = {.algorithm = ALGORITHM_SGD, .lr = -1};

Status training_open(Training *training, Tenant *tenant, const char *optimizer) {
    OptionSources *sources = &training->sources;
    sources->names_optimizer = !optimizer;
    for (int layer = 0; sources->names_optimizer && layer < LAYER_COUNT; layer++) {
        const json_t *name = json_object_get(sources->layers[layer].object, "optimizer");
        if (name) optimizer = json_string_value(name);
    }
    if (!optimizer)
        return fail(STATUS_BAD_PARAMETER, "parameter \"optimizer\" must name an optimizer");
    Slot *slot = NULL;
    TRY(registry_pin(&tenant->optimizers, optimizer, &slot));
    training->optimizer = (Optimizer *)slot;
    training->tenant = tenant;
    registry_lock(&tenant->optimizers);
    const Status status = optimizer_check_exists(training->optimizer);
    registry_unlock(&tenant->optimizers);
    return status;
}

void training_close(Training *training) {
    if (training->optimizer) slot_unpin(&training->optimizer->slot);
    free(training->gradients);
}

Status training_check_options(const Training *training) {
    StepOptions options = {0};
    registry_lock(&training->tenant->optimizers);
    Status status = optimizer_check_exists(training->optimizer);
    if (status == STATUS_OK)
        status = step_options_read(&options, &training->optimizer->definition, &training->sources);
    registry_unlock(&training->tenant->optimizers);
    step_options_free(&options);
    return status;
}

Status training_check_parameter(const Training *training, const Value *value, const char *kind) {
    if (value->resident->optimizer == training->optimizer) return STATUS_OK;
    return fail(STATUS_BAD_REQUEST, "%s \"%s\" is not a parameter of optimizer \"%s\"", kind,
                value->name, training->optimizer->slot.name);
}

Status training_check_gradients(const Training *training) {
    for (size_t i = 0; i < training->gradient_count; i++) {
        const Value *gradient = training->gradients[i].value;
        const Shape *shape = &training->gradients[i].parameter->tensor.shape;
        if (!datatype_is_float(gradient->tensor.datatype))
            return fail(STATUS_BAD_DATATYPE, "input \"%s\" is %s, and a gradient must be of floats",
                        gradient->name, datatype_name(gradient->tensor.datatype));
        if (!shape_equal(&gradient->tensor.shape, shape))
            return fail(STATUS_SHAPE_MISMATCH,
                        "input \"%s\" has shape %s, and its parameter has %s", gradient->name,
                        shape_text(&gradient->tensor.shape).text, shape_text(shape).text);
    }
    return STATUS_OK;
}

static double shared_setting(const Training *training, Setting setting) {
    return settings_resolve(&training->optimizer->definition.shared, NULL).values[setting];
}

static bool accumulates(const Training *training) {
    return shared_setting(training, SETTING_ACCUMULATE) > 1;
}

// Those in the round once this one is counted.
static size_t submissions(const Training *training) {
    return training->optimizer->round.submissions + !training->is_flush;
}

static Trainee *trainee_of(const Training *training, const Gradient *gradient) {
    return &training->optimizer->definition.trainees[gradient->parameter->resident->position];
}

static Status check_turn(const Training *training) {
    const Optimizer *optimizer = training->optimizer;
    const StepOptions *options = &training->options;
    if (!training->is_repeated && !isnan(options->expected_step) &&
        (int64_t)options->expected_step != optimizer->step)
        return fail(STATUS_STEP_MISMATCH,
                    "\"expected_step\" is %.0f, and optimizer \"%s\" is at step %" PRId64,
                    options->expected_step, optimizer->slot.name, optimizer->step);
    if (!training->is_flush && json_object_get(optimizer->round.workers, options->worker))
        return fail(STATUS_ALREADY_APPLIED, "worker \"%s\" has already submitted in this round",
                    options->worker);
    return STATUS_OK;
}

// A flush stands in for the last submission, whose parameters are therefore its defaults.
static Status read_options(Training *training) {
    const Optimizer *optimizer = training->optimizer;
    const Text *kept = &optimizer->round.options;
    if (!training->is_flush || kept->size == 0)
        return step_options_read(&training->options, &optimizer->definition, &training->sources);
    JsonDocument document;
    Status status = json_document_parse(&document, kept->data, kept->size);
    OptionSources sources = training->sources;
    sources.layers[LAYER_DEFAULTS] = (Parameters){&document, document.root};
    if (status == STATUS_OK)
        status = step_options_read(&training->options, &optimizer->definition, &sources);
    json_document_free(&document);
    return status;
}

// A round's sums stay at the scale of its first submission, and later ones are brought to that.
static Status adopt_round_scale(Training *training) {
    const Round *round = &training->optimizer->round;
    training->relative_scale = 1;
    if (training->is_flush || round->submissions == 0) return STATUS_OK;
    json_t *kept = NULL;
    if (round->options.size > 0)
        TRY(json_parse(round->options.data, round->options.size, JSON_DECODE_INT_AS_REAL,
                       (Meter){0}, &kept, NULL));
    const json_t *given = json_object_get(kept, "grad_scale");
    const double scale = given ? json_number_value(given) : 1;
    json_decref(kept);
    training->relative_scale = training->options.grad_scale / scale;
    training->options.grad_scale = scale;
    return STATUS_OK;
}

Status training_lock(Training *training, Claims *claims) {
    Optimizer *optimizer = training->optimizer;
    const Definition *definition = &optimizer->definition;
    slot_lock(&optimizer->slot, ACCESS_WRITE);
    TRY(optimizer_check_exists(optimizer));
    TRY(read_options(training));
    if (training->sources.in_program) claims_write_parameters(claims, optimizer);
    TRY(check_turn(training));
    TRY(adopt_round_scale(training));
    const double needed = training->is_flush ? 1 : shared_setting(training, SETTING_ACCUMULATE);
    training->applied = (double)submissions(training) >= needed;
    if (!training->applied || optimizer->round.submissions == 0) return STATUS_OK;
    for (size_t i = 0; i < definition->trainee_count; i++)
        if (definition->trainees[i].in_round)
            TRY(claims_add(claims, definition->trainees[i].tensor->slot.name, ACCESS_WRITE, NULL));
    return STATUS_OK;
}

static Status launch_open(Launch *launch, size_t capacity, bool check_finite) {
    TRY(update_init(&launch->update, capacity));
    launch->update.check_finite = check_finite;
    launch->trainees = (Trainee **)calloc(capacity + 1, sizeof *launch->trainees);
    return launch->trainees ? STATUS_OK : fail_out_of_host_memory();
}

static void launch_close(Launch *launch) {
    update_free(&launch->update);
    free((void *)launch->trainees);
    launch->trainees = NULL;
}

static void launch_add(Launch *launch, Trainee *trainee, UpdateTensor tensor,
                       const UpdateSettings *settings, int64_t steps_taken) {
    tensor.count = shape_count(&trainee->tensor->contents.shape);
    launch->trainees[launch->update.tensor_count] = trainee;
    update_add(&launch->update, tensor, settings, steps_taken);
}

// The last submission adds to a copy, so that a refused step leaves the round as it was.
static Status prepare_sums(Training *training) {
    Optimizer *optimizer = training->optimizer;
    Buffer **sums = &optimizer->round.sums;
    if (!*sums)
        return buffer_create_zeroed(training->tenant, optimizer->definition.sum_bytes,
                                    &training->sums);
    if (training->applied && !training->is_flush) return buffer_clone(*sums, &training->sums);
    if (!training->is_flush) TRY(buffer_unshare(sums));
    training->sums = buffer_retain(*sums);
    return STATUS_OK;
}

static Status enrol_worker(Training *training) {
    Round *round = &training->optimizer->round;
    if (!round->workers) round->workers = json_object();
    training->is_enrolled =
        json_object_set_new(round->workers, training->options.worker, json_true()) == 0;
    return training->is_enrolled ? STATUS_OK : fail_out_of_host_memory();
}

static Status make_writable(Training *training, Trainee *trainee) {
    TRY(trainee_provide_state(training->tenant, trainee,
                              &training->options.groups[trainee->group]));
    for (int kind = 0; kind < STATE_COUNT; kind++)
        if (trainee->state[kind]) TRY(buffer_unshare(&trainee->state[kind]));
    return resident_unshare(trainee->tensor);
}

static Status prepare_step(Training *training) {
    const Definition *definition = &training->optimizer->definition;
    const bool has_round = training->optimizer->round.submissions > 0;
    for (size_t i = 0; i < training->gradient_count; i++) {
        // A gradient that is itself a parameter must not move while it is read.
        Value *value = training->gradients[i].value;
        if (value->resident && value->resident->optimizer == training->optimizer)
            TRY(buffer_clone(value->resident->contents.buffer, &value->buffer));
        TRY(make_writable(training, trainee_of(training, &training->gradients[i])));
    }
    for (size_t i = 0; has_round && i < definition->trainee_count; i++)
        if (definition->trainees[i].in_round)
            TRY(make_writable(training, &definition->trainees[i]));
    return launch_open(&training->step,
                       has_round ? definition->trainee_count : training->gradient_count,
                       shared_setting(training, SETTING_CHECK_FINITE) != 0);
}

Status training_prepare(Training *training) {
    if (training->applied) TRY(prepare_step(training));
    if (!accumulates(training) || submissions(training) == 0) return STATUS_OK;
    TRY(prepare_sums(training));
    TRY(launch_open(&training->sum, training->gradient_count,
                    shared_setting(training, SETTING_CHECK_FINITE) != 0));
    training->sum.update.grad_scale = training->relative_scale;
    if (training->applied) return STATUS_OK;
    TRY(step_options_print(&training->round_options, &training->options,
                           &training->optimizer->definition));
    Round *round = &training->optimizer->round;
    TRY(round_charge(training->tenant, round, json_object_size(round->workers) + 1,
                     training->round_options.size));
    return training->options.worker[0] ? enrol_worker(training) : STATUS_OK;
}

static Tensor sum_of(const Training *training, const Trainee *trainee) {
    return (Tensor){.data = training->sums->data + trainee->sum_offset,
                    .datatype = datatype_computed(trainee->tensor->contents.datatype)};
}

static void add_to_sum(Training *training, Trainee *trainee, Tensor gradient) {
    const Tensor sum = sum_of(training, trainee);
    const UpdateTensor tensor = {.parameter = sum.data,
                                 .gradient = gradient.data,
                                 .datatype = (uint8_t)sum.datatype,
                                 .gradient_datatype = (uint8_t)gradient.datatype};
    launch_add(&training->sum, trainee, tensor, &adding, 0);
}

static void add_to_step(Training *training, Trainee *trainee, Tensor gradient) {
    const Contents *parameter = &trainee->tensor->contents;
    const UpdateSettings *settings = &training->options.groups[trainee->group];
    UpdateTensor tensor = {.parameter = parameter->buffer->data,
                           .gradient = gradient.data,
                           .datatype = (uint8_t)parameter->datatype,
                           .gradient_datatype = (uint8_t)gradient.datatype};
    for (StateKind kind = 0; kind < STATE_COUNT; kind++)
        if (update_uses_state(settings, parameter->datatype, kind))
            tensor.state[kind] = trainee->state[kind]->data;
    launch_add(&training->step, trainee, tensor, settings,
               settings->algorithm == ALGORITHM_SGD ? trainee->momentum_steps : trainee->steps);
}

// Every trainee with a gradient anywhere in the round takes the step.
static void bind_round(Training *training) {
    const Definition *definition = &training->optimizer->definition;
    for (size_t i = 0; i < definition->trainee_count; i++) {
        Trainee *trainee = &definition->trainees[i];
        if (trainee->in_round) add_to_step(training, trainee, sum_of(training, trainee));
    }
    for (size_t i = 0; i < training->gradient_count; i++) {
        Trainee *trainee = trainee_of(training, &training->gradients[i]);
        if (!trainee->in_round) add_to_step(training, trainee, sum_of(training, trainee));
    }
}

void training_bind(Training *training) {
    training->has_grad_norm = false;
    for (size_t i = 0; i < training->gradient_count; i++) {
        const Gradient *gradient = &training->gradients[i];
        (training->sums ? add_to_sum : add_to_step)(training, trainee_of(training, gradient),
                                                    gradient->value->tensor);
    }
    if (!training->applied) return;
    if (training->sums) bind_round(training);
    Update *step = &training->step.update;
    step->grad_scale = training->options.grad_scale * (double)submissions(training);
    step->max_grad_norm = shared_setting(training, SETTING_MAX_GRAD_NORM);
    training->has_grad_norm = step->max_grad_norm > 0;
}

static void count_step(const Training *training, Trainee *trainee) {
    trainee->steps++;
    trainee->momentum_steps += training->options.groups[trainee->group].momentum != 0;
    resident_mark_written(trainee->tensor);
}

static void extend_round(Training *training) {
    Round *round = &training->optimizer->round;
    for (size_t i = 0; i < training->sum.update.tensor_count; i++)
        training->sum.trainees[i]->in_round = true;
    if (!round->sums) round->sums = buffer_retain(training->sums);
    text_free(&round->options);
    round->options = training->round_options;
    training->round_options = (Text){0};
    round->submissions++;
    training->is_enrolled = false;
}

void training_commit(Training *training, const double *loss) {
    Optimizer *optimizer = training->optimizer;
    for (size_t i = 0; i < training->step.update.tensor_count; i++)
        count_step(training, training->step.trainees[i]);
    atomic_fetch_add(&training->tenant->steps_applied, training->applied);
    Round ended = {0};
    optimizer_begin_change(training->tenant);
    if (training->applied)
        ended = optimizer_end_round(optimizer);
    else if (training->sums)
        extend_round(training);
    optimizer->step += training->applied;
    if (loss && training->applied) optimizer_note_loss(optimizer, *loss);
    optimizer_end_change(training->tenant);
    round_free(&ended);
    training->is_repeated = true;
    training->step_count = optimizer->step;
    training->pending = optimizer->round.submissions;
}

void training_unlock(Training *training) {
    Optimizer *optimizer = training->optimizer;
    if (training->is_enrolled) json_object_del(optimizer->round.workers, training->options.worker);
    training->is_enrolled = false;
    buffer_release(training->sums);
    training->sums = NULL;
    slot_unlock(&optimizer->slot);
    launch_close(&training->sum);
    launch_close(&training->step);
    step_options_free(&training->options);
    text_free(&training->round_options);
}

Status training_explain_fault(const Launch *launch, Fault fault) {
    return fail(STATUS_BAD_GRADIENT,
                "the gradient of \"%s\" holds NaN, an infinity or a value too large to square; "
                "nothing was changed",
                launch->trainees[fault.index]->tensor->slot.name);
}
