// An optimizer's state as safetensors: P.step, P.exp_avg and so on, for each parameter P.
#include "daemon/engine/collections.h"
#include "daemon/store/changes.h"
#include "daemon/store/claims.h"
#include "daemon/store/optimizer.h"
#include "protocol/element.h"
#include "protocol/name.h"

#include <inttypes.h>
#include <stdio.h>

#define STEP "step"

typedef struct {
    char text[MAX_NAME_BYTES + 32];
} Key;

static Key key_of(const Trainee *trainee, const char *state) {
    Key key;
    snprintf(key.text, sizeof key.text, "%s.%s", trainee->tensor->slot.name, state);
    return key;
}

static bool is_sgd(const Definition *definition) {
    return definition->shared.values[SETTING_ALGORITHM] == ALGORITHM_SGD;
}

// As in PyTorch, a momentum buffer exists only once it has seen a gradient.
static bool is_in_use(const Definition *definition, const Trainee *trainee, StateKind kind) {
    return trainee->state[kind] &&
           (kind != STATE_AVERAGE || !is_sgd(definition) || trainee->momentum_steps > 0);
}

// The tensors are locked, for their shapes. The counts come first, and so can end the head.
static Status collect(const Optimizer *optimizer, Collection *collection) {
    const Definition *definition = &optimizer->definition;
    const Trainee *const end = definition->trainees + definition->trainee_count;
    char step[24];
    snprintf(step, sizeof step, "%" PRId64, optimizer->step);
    SafetensorsWriter writer =
        safetensors_begin(&collection->head, (const char *[]){STEP, step, NULL});
    for (const Trainee *each = definition->trainees; each < end; each++)
        safetensors_add(&writer, key_of(each, STEP).text, DATATYPE_INT64, &(Shape){0});
    for (const Trainee *each = definition->trainees; each < end; each++) {
        const Contents *parameter = &each->tensor->contents;
        for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
            if (!is_in_use(definition, each, kind)) continue;
            safetensors_add(&writer, key_of(each, state_name(definition, kind)).text,
                            datatype_computed(parameter->datatype), &parameter->shape);
            TRY(collection_add(collection, buffer_retain(each->state[kind])));
        }
    }
    TRY(safetensors_end(&writer));
    for (const Trainee *each = definition->trainees; each < end; each++)
        text_append(&collection->head, &each->steps, sizeof each->steps);
    return text_status(&collection->head);
}

typedef struct {
    Tenant *tenant;
    Optimizer *optimizer;
    Collection *collection;
    SafetensorsIntake *intake;
    Definition fresh; // the new states and counts, beside the optimizer's own
} Job;

static Status with_parameters(Job *job, const char *name, Status (*action)(Job *job)) {
    Claims claims = {.tenant = job->tenant};
    TRY(optimizer_open(job->tenant, name, &job->optimizer));
    const Definition *definition = &job->optimizer->definition;
    Status status = optimizer_check_exists(job->optimizer);
    for (size_t i = 0; status == STATUS_OK && i < definition->trainee_count; i++)
        status = claims_add(&claims, definition->trainees[i].tensor->slot.name, ACCESS_READ, NULL);
    if (status == STATUS_OK) {
        claims_lock(&claims);
        status = action(job);
        claims_unlock(&claims);
    }
    slot_close(&job->optimizer->slot);
    claims_free(&claims);
    return status;
}

static Status collect_job(Job *job) {
    return collect(job->optimizer, job->collection);
}

Status optimizer_collect_state(Tenant *tenant, const char *name, Collection *collection) {
    return with_parameters(&(Job){tenant, .collection = collection}, name, collect_job);
}

static Status find_trainee(const Job *job, const char *key, Trainee **trainee, const char **state) {
    const char *dot = strrchr(key, '.');
    char name[MAX_NAME_BYTES + 2];
    snprintf(name, sizeof name, "%.*s", dot ? (int)min_size((size_t)(dot - key), sizeof name) : 0,
             key);
    registry_lock(&job->tenant->tensors);
    const Resident *tensor = (const Resident *)registry_find(&job->tenant->tensors, name);
    *trainee = tensor && tensor->optimizer == job->optimizer
                   ? &job->fresh.trainees[tensor->position]
                   : NULL;
    registry_unlock(&job->tenant->tensors);
    if (!*trainee || !dot)
        return fail(STATUS_BAD_DATA, "it is not PARAMETER.STATE for a parameter of this optimizer");
    *state = dot + 1;
    return STATUS_OK;
}

static Status read_count(const Job *job, const Contents *contents, int64_t *steps) {
    if (contents->datatype != DATATYPE_INT64 || shape_count(&contents->shape) != 1)
        return fail(STATUS_BAD_DATATYPE, "it must be one INT64");
    TRY(device_copy(job->tenant->device, steps, contents->buffer->data, sizeof *steps));
    return *steps >= 0 && (double)*steps <= LARGEST_INTEGER
               ? STATUS_OK
               : fail(STATUS_BAD_DATA, "it is out of range");
}

static Status read_entry(const Job *job, const char *key, const Contents *contents) {
    const Definition *definition = &job->optimizer->definition;
    Trainee *trainee = NULL;
    const char *state = NULL;
    TRY(find_trainee(job, key, &trainee, &state));
    if (strcmp(state, STEP) == 0) return read_count(job, contents, &trainee->steps);
    const Contents *parameter = &trainee->tensor->contents;
    Settings settings = definition_settings(definition, trainee->group);
    // Either may be turned on later.
    settings.values[SETTING_MOMENTUM] = settings.values[SETTING_AMSGRAD] = 1;
    const UpdateSettings update = settings_for_update(&settings);
    NameList known = {STEP};
    for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
        if (!update_uses_state(&update, parameter->datatype, kind)) continue;
        name_list_add(&known, state_name(definition, kind));
        if (strcmp(state, state_name(definition, kind)) != 0) continue;
        const Datatype datatype = datatype_computed(parameter->datatype);
        if (contents->datatype != datatype || !shape_equal(&contents->shape, &parameter->shape))
            return fail(STATUS_SHAPE_MISMATCH, "it is %s %s, and must be %s %s",
                        datatype_name(contents->datatype), shape_text(&contents->shape).text,
                        datatype_name(datatype), shape_text(&parameter->shape).text);
        trainee->state[kind] = buffer_retain(contents->buffer);
        return STATUS_OK;
    }
    return fail_unknown(STATUS_BAD_DATA, "state", state, &known);
}

// Adam's moments mean nothing without each other and their count.
static Status complete(const Job *job, Trainee *trainee) {
    const Definition *definition = &job->optimizer->definition;
    const int given = (trainee->steps >= 0) + (trainee->state[STATE_AVERAGE] != NULL) +
                      (trainee->state[STATE_SQUARE_AVERAGE] != NULL);
    if (!is_sgd(definition) && given % 3 != 0)
        return fail(STATUS_BAD_DATA,
                    "parameter \"%s\" needs step, exp_avg and exp_avg_sq, or none of them",
                    trainee->tensor->slot.name);
    if (trainee->steps < 0) trainee->steps = 0;
    if (is_sgd(definition) && trainee->state[STATE_AVERAGE])
        trainee->momentum_steps = trainee->steps > 0 ? trainee->steps : 1;
    const Settings settings = definition_settings(definition, trainee->group);
    const UpdateSettings update = settings_for_update(&settings);
    return trainee_provide_state(job->tenant, trainee, &update);
}

// Without one in the metadata, it is the highest of the parameters' counts.
static Status read_step(const Job *job, int64_t *step) {
    const char *given = safetensors_metadata(&job->intake->header, STEP);
    for (size_t i = 0; i < job->fresh.trainee_count; i++)
        if (job->fresh.trainees[i].steps > *step) *step = job->fresh.trainees[i].steps;
    if (!given) return STATUS_OK;
    if (element_parse_string(given, DATATYPE_INT64, step) == STATUS_OK && *step >= 0 &&
        (double)*step <= LARGEST_INTEGER)
        return STATUS_OK;
    return fail(STATUS_BAD_DATA, "the metadata's \"step\" must be a count");
}

static Status replace_state(Job *job) {
    Definition *definition = &job->optimizer->definition;
    const SafetensorsHeader *header = &job->intake->header;
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): an optimizer has a parameter
    Trainee *fresh = job->fresh.trainees = calloc(definition->trainee_count, sizeof *fresh);
    if (!fresh) return fail_out_of_host_memory();
    job->fresh.trainee_count = definition->trainee_count;
    for (size_t i = 0; i < definition->trainee_count; i++) {
        const Trainee *present = &definition->trainees[i];
        fresh[i] = (Trainee){present->tensor, present->group, .steps = -1,
                             .sum_offset = present->sum_offset};
    }
    for (size_t i = 0; i < header->count; i++)
        TRY(status_about(read_entry(job, header->entries[i].name, &job->intake->contents[i]),
                         "tensor", header->entries[i].name));
    for (size_t i = 0; i < definition->trainee_count; i++) TRY(complete(job, &fresh[i]));
    int64_t step = 0;
    TRY(read_step(job, &step));
    optimizer_begin_change(job->tenant);
    job->fresh.trainees = definition->trainees;
    definition->trainees = fresh;
    Round ended = optimizer_restart(job->optimizer, step);
    optimizer_end_change(job->tenant);
    round_free(&ended);
    return STATUS_OK;
}

Status optimizer_put_state(Tenant *tenant, const char *name, SafetensorsIntake *intake) {
    Job job = {tenant, .intake = intake};
    TRY(change_begin());
    const Status status = change_end(with_parameters(&job, name, replace_state));
    definition_free(&job.fresh);
    return status;
}
