// Optimizer steps. Each is compared with one reference step from the state on the device.
#include "tests/unit/core_calls.h"

// Parameters of one type that lie end to end, so that a write past one spoils its neighbour.
typedef struct {
    UpdateSettings settings;
    const size_t *lengths;
    size_t tensor_count;
    int64_t steps_taken;
    Tensor parameter;
    Tensor gradient;
    Tensor state[STATE_COUNT];
} Group;

typedef struct {
    double grad_scale;
    double max_grad_norm;
    bool check_finite;
} Options;

static const Options plain = {1, 0, false};
static const Options checked = {1, 0, true};

#define ADAM_RATES .lr = 0.25, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8

static const UpdateSettings methods[] = {
    {ALGORITHM_ADAM, ADAM_RATES},
    {ALGORITHM_ADAM, ADAM_RATES, .weight_decay = 0.1, .maximize = true},
    {ALGORITHM_ADAM, ADAM_RATES, .amsgrad = true},
    {ALGORITHM_ADAMW, ADAM_RATES, .weight_decay = 0.1},
    {ALGORITHM_ADAMW, .lr = 0.1, .beta1 = 0, .beta2 = 0.5, .eps = 0.1, .amsgrad = true},
    {ALGORITHM_SGD, .lr = 0.25, .weight_decay = 0.1},
    {ALGORITHM_SGD, .lr = 0.25, .momentum = 0.9, .dampening = 0.3},
    {ALGORITHM_SGD, .lr = 0.25, .momentum = 0.9, .nesterov = true, .maximize = true},
};

// The first few keep their neighbours aligned.
static const size_t assorted[] = {4096, 8, 8200, 0, 1, 3, 4095, 4097, 17, 0, 513, 255};

// Neighbouring tensors have taken different numbers of steps.
static int64_t steps_of(const Group *group, size_t tensor) {
    return group->steps_taken == 0 ? 0 : group->steps_taken + (int64_t)(tensor / 2 % 3);
}

static Group make_group(const UpdateSettings *settings, Datatype datatype, Datatype gradient_type,
                        const size_t *lengths, size_t tensor_count, int64_t steps_taken) {
    Group group = {*settings, lengths, tensor_count, steps_taken};
    size_t total = 0;
    for (size_t i = 0; i < tensor_count; i++) total += lengths[i];
    const Shape shape = shape_vector(total);
    double *values = random_values(total, -1, 1);
    const double used = steps_taken > 0;
    for (StateKind k = 0; k < STATE_COUNT; k++) {
        if (!update_uses_state(settings, datatype, k)) continue;
        const double low = k == STATE_AVERAGE ? -1 : 0.01;
        group.state[k] =
            upload(datatype_computed(datatype), shape,
                   k == STATE_MASTER ? values : random_values(total, low * used, used));
    }
    group.parameter = upload(datatype, shape, values);
    group.gradient = random_tensor(gradient_type, shape, -2, 2);
    describe_case("algorithm %d (amsgrad %d, momentum %g), %zu %s tensors, %s gradients, step %d",
                  settings->algorithm, settings->amsgrad, settings->momentum, tensor_count,
                  datatype_name(datatype), datatype_name(gradient_type), (int)steps_taken);
    return group;
}

static Group assorted_group(const UpdateSettings *settings, Datatype datatype,
                            Datatype gradient_type, int64_t steps_taken) {
    return make_group(settings, datatype, gradient_type, assorted, COUNT_OF(assorted), steps_taken);
}

static void add_group(Update *update, const Group *group) {
    for (size_t i = 0, first = 0; i < group->tensor_count; first += group->lengths[i++]) {
        UpdateTensor tensor = {.parameter = slice(&group->parameter, first, 0).data,
                               .gradient = slice(&group->gradient, first, 0).data,
                               .count = group->lengths[i],
                               .datatype = (uint8_t)group->parameter.datatype,
                               .gradient_datatype = (uint8_t)group->gradient.datatype};
        for (int k = 0; k < STATE_COUNT; k++)
            if (group->state[k].data) tensor.state[k] = slice(&group->state[k], first, 0).data;
        update_add(update, tensor, &group->settings, steps_of(group, i));
    }
}

static double *norm_slot(void) {
    return (double *)(device.lane->staging + LANE_STAGING_BYTES / 2);
}

// `before` is an optional call, queued just ahead of the step. Returns the fault word.
static uint64_t step(const Group *groups, size_t count, Options options, const Call *before) {
    size_t tensor_count = 0;
    for (size_t i = 0; i < count; i++) tensor_count += groups[i].tensor_count;
    Update update;
    expect_ok(update_init(&update, tensor_count));
    for (size_t i = 0; i < count; i++) add_group(&update, &groups[i]);
    update.grad_scale = options.grad_scale;
    update.max_grad_norm = options.max_grad_norm;
    update.check_finite = options.check_finite;
    update.grad_norm = norm_slot();
    update.scratch = scratch_memory(update_scratch(&update));
    *update.grad_norm = NAN;
    if (before) op_launch(device.lane, before);
    device.backend->update(device.lane, &update);
    const uint64_t fault = finish_work();
    update_free(&update);
    return fault;
}

static double reference_norm(const Group *groups, size_t count, double grad_scale) {
    long double sum = 0;
    for (size_t i = 0; i < count; i++) {
        const long double *gradient = exact_values(&groups[i].gradient);
        for (size_t k = 0; k < groups[i].gradient.shape.dims[0]; k++)
            sum += gradient[k] * gradient[k];
    }
    return (double)(sqrtl(sum) / grad_scale);
}

// The master's place holds the parameter, whether or not there is a master.
typedef struct {
    Wanted *state[STATE_COUNT];
} GroupReference;

static GroupReference group_reference(const Group *group, double factor) {
    const double *parameter = download(&group->parameter);
    const double *gradient = download(&group->gradient);
    const double *state[STATE_COUNT];
    GroupReference wanted;
    for (int k = 0; k < STATE_COUNT; k++) {
        state[k] = group->state[k].data ? download(&group->state[k]) : parameter;
        wanted.state[k] = wanted_array(tensor_count(&group->parameter));
    }
    for (size_t tensor = 0, i = 0; tensor < group->tensor_count; tensor++) {
        for (const size_t end = i + group->lengths[tensor]; i < end; i++) {
            const double before[STATE_COUNT] = {state[0][i], state[1][i], state[2][i]};
            const double master = state[STATE_MASTER][i];
            const bool kept = rounded_to(group->parameter.datatype, master) == parameter[i];
            const Stepped next =
                reference_step(&group->settings, steps_of(group, tensor),
                               kept ? master : parameter[i], gradient[i] * factor, before);
            for (int k = 0; k < STATE_COUNT; k++)
                wanted.state[k][i] = k == STATE_MASTER ? next.parameter : next.state[k];
        }
    }
    return wanted;
}

static const char *const state_names[STATE_COUNT] = {"average", "square average",
                                                     "largest square average", "master"};

static void expect_group(const Group *group, const GroupReference *wanted) {
    expect_close("parameter", &group->parameter, wanted->state[STATE_MASTER]);
    for (int k = 0; k < STATE_COUNT; k++)
        if (group->state[k].data) expect_close(state_names[k], &group->state[k], wanted->state[k]);
    if (!group->state[STATE_MASTER].data) return;
    expect_same_bits("rounded master", &group->parameter,
                     encode(group->parameter.datatype, download(&group->state[STATE_MASTER]),
                            tensor_count(&group->parameter)));
}

static void check_step(const Group *groups, size_t count, Options options) {
    const bool clips = options.max_grad_norm > 0;
    const double norm = clips ? reference_norm(groups, count, options.grad_scale) : 0;
    const double clip = clips ? fmin(1, options.max_grad_norm / (norm + 1e-6)) : 1;
    GroupReference *wanted = host_array(count, sizeof *wanted);
    for (size_t i = 0; i < count; i++)
        wanted[i] = group_reference(&groups[i], clip / options.grad_scale);
    if (step(groups, count, options, NULL) != NO_FAULT) report_mismatch("there was a fault");
    if (clips && !within_bound(DATATYPE_FP32, *norm_slot() / norm, wanted_value(1)))
        report_mismatch("the norm is %.17g, not %.17g", *norm_slot(), norm);
    for (size_t i = 0; i < count; i++) expect_group(&groups[i], &wanted[i]);
    end_case();
}

TEST(every_method_and_type) {
    for (size_t method = 0; method < COUNT_OF(methods); method++) {
        for (int k = 0; k < (small_run() ? 3 : 2 * FLOAT_TYPE_COUNT); k++) {
            const Datatype datatype = float_types[k / 2];
            const Group group = assorted_group(&methods[method], datatype, datatype, k % 2 ? 7 : 0);
            check_step(&group, 1, method % 2 ? checked : plain);
        }
    }
}

TEST(one_step_mixes_types_and_methods) {
    Group groups[FLOAT_TYPE_COUNT * FLOAT_TYPE_COUNT];
    for (size_t k = 0; k < COUNT_OF(groups); k++) {
        device.misalignment = k % 3;
        groups[k] = assorted_group(&methods[k % 7], float_types[k / FLOAT_TYPE_COUNT],
                                   float_types[k % FLOAT_TYPE_COUNT], (int64_t)k);
    }
    describe_case("a group for each pair of types");
    check_step(groups, COUNT_OF(groups), (Options){3, 0, true});
}

TEST(one_long_tensor_or_very_many) {
    const size_t counts[] = {0, 1, 40, 1000, 20000};
    for (size_t k = 0; k < COUNT_OF(counts) - small_run(); k++) {
        size_t *lengths = host_array(counts[k], sizeof *lengths);
        const size_t longest = (small_run() ? 20000 : 400000) / max_size(counts[k], 1);
        for (size_t i = 0; i < counts[k]; i++) lengths[i] = random_bits() % longest;
        if (counts[k] == 1 && !small_run()) lengths[0] = 1000003;
        const Group group =
            make_group(&methods[0], DATATYPE_FP32, DATATYPE_FP32, lengths, counts[k], 3);
        check_step(&group, 1, counts[k] > 1 ? (Options){1, 50, true} : checked);
    }
}

static void scale_gradient(const Group *group, double factor) {
    overwrite(&group->gradient, random_values(tensor_count(&group->gradient), -factor, factor));
}

TEST(clipping_does_not_overflow) {
    static const struct {
        Datatype datatype, gradient_type;
        double size;
        Options options;
    } cases[] = {{DATATYPE_FP32, DATATYPE_FP32, 1, {1, 1e6, true}},
                 {DATATYPE_FP32, DATATYPE_FP32, 1, {4, 10, false}},
                 {DATATYPE_FP32, DATATYPE_FP32, 3e38, {1, 100, true}},
                 {DATATYPE_FP32, DATATYPE_FP32, 1e-30, {1e-30, 10, true}},
                 {DATATYPE_FP16, DATATYPE_FP16, 6e4, {1024, 100, true}},
                 {DATATYPE_BF16, DATATYPE_BF16, 1e38, {1, 100, true}},
                 {DATATYPE_FP32, DATATYPE_FP64, 1e300, {1, 100, true}},
                 {DATATYPE_FP64, DATATYPE_FP64, 1e300, {2, 100, true}}};
    for (size_t k = 0; k < COUNT_OF(cases); k++) {
        const Group groups[] = {
            assorted_group(&methods[6], cases[k].datatype, cases[k].gradient_type, 1),
            assorted_group(&methods[0], cases[k].datatype, cases[k].gradient_type, 2)};
        for (size_t i = 0; i < COUNT_OF(groups); i++) scale_gradient(&groups[i], cases[k].size);
        check_step(groups, COUNT_OF(groups), cases[k].options);
    }
}

static void check_refusal(const Group *group, Options options, const Call *before, uint64_t fault) {
    const void *parameter = download_bytes(&group->parameter);
    const void *state[STATE_COUNT];
    for (int k = 0; k < STATE_COUNT; k++)
        state[k] = group->state[k].data ? download_bytes(&group->state[k]) : NULL;
    const uint64_t got = step(group, 1, options, before);
    if (got != fault)
        report_mismatch("the fault is %#llx, not %#llx", (unsigned long long)got,
                        (unsigned long long)fault);
    expect_same_bits("parameter", &group->parameter, parameter);
    for (int k = 0; k < STATE_COUNT; k++)
        if (state[k]) expect_same_bits(state_names[k], &group->state[k], state[k]);
    end_case();
}

// Sets the last gradient element of a tensor in an assorted group.
static void plant(const Group *group, size_t tensor, double value) {
    size_t end = 0;
    for (size_t i = 0; i <= tensor; i++) end += assorted[i];
    const Tensor element = slice(&group->gradient, end - 1, 1);
    overwrite(&element, &value);
}

TEST(an_unusable_gradient_moves_nothing) {
    static const size_t spoiled[] = {0, 4, 7, 11};
    for (size_t k = 0; k < COUNT_OF(spoiled) * FLOAT_TYPE_COUNT; k++) {
        const Datatype datatype = float_types[k / COUNT_OF(spoiled)];
        const double bad[] = {NAN, INFINITY, -INFINITY, datatype == DATATYPE_FP64 ? 2e154 : 2e19};
        const size_t tensor = spoiled[(k + k / 4) % 4];
        const Group group = assorted_group(&methods[2], datatype, datatype, 1);
        plant(&group, 11, bad[k % 4]);
        plant(&group, tensor, bad[k % 4]);
        const Options options = {1, k % 4 == 1 || k % 8 == 0 ? 5 : 0, true};
        check_refusal(&group, options, NULL, fault_word(0, tensor, FAULT_BAD_GRADIENT));
    }
}

TEST(the_size_check_follows_scaling) {
    Group group = assorted_group(&methods[0], DATATYPE_FP32, DATATYPE_FP32, 1);
    plant(&group, 2, 1e25);
    check_step(&group, 1, (Options){1e10, 0, true});
    group = assorted_group(&methods[0], DATATYPE_FP32, DATATYPE_FP32, 1);
    plant(&group, 2, 1e10);
    check_refusal(&group, (Options){1e-10, 0, true}, NULL, fault_word(0, 2, FAULT_BAD_GRADIENT));
}

TEST(without_the_check_nan_stays_in_its_element) {
    const Group group = assorted_group(&methods[2], DATATYPE_FP32, DATATYPE_FP32, 1);
    plant(&group, 6, NAN);
    check_step(&group, 1, plain);
}

TEST(an_earlier_fault_stops_the_step) {
    Call call = forward_call("digitize");
    call.inputs[0] = call.inputs[1] = upload(DATATYPE_FP32, shape_vector(2), (double[]){2, 1});
    prepare_call(&call);
    const Group group = assorted_group(&methods[0], DATATYPE_BF16, DATATYPE_FP32, 1);
    check_refusal(&group, plain, &call, fault_word(0, 1, FAULT_DESCENDING_BOUNDARY));
}

TEST(an_overwritten_element_reloads_its_master) {
    for (Datatype datatype = DATATYPE_FP16; datatype <= DATATYPE_BF16; datatype++) {
        const Group group = assorted_group(&methods[0], datatype, datatype, 4);
        double *values = download(&group.parameter);
        for (size_t i = 0; i < group.parameter.shape.dims[0]; i += 3) values[i] += 2;
        overwrite(&group.parameter, values);
        check_step(&group, 1, checked);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_and_type),
        cmocka_unit_test(one_step_mixes_types_and_methods),
        cmocka_unit_test(one_long_tensor_or_very_many),
        cmocka_unit_test(clipping_does_not_overflow),
        cmocka_unit_test(an_unusable_gradient_moves_nothing),
        cmocka_unit_test(the_size_check_follows_scaling),
        cmocka_unit_test(without_the_check_nan_stays_in_its_element),
        cmocka_unit_test(an_earlier_fault_stops_the_step),
        cmocka_unit_test(an_overwritten_element_reloads_its_master),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}
