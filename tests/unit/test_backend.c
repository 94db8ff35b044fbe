// The back end's own functions: copies, fills, sums along an axis, strided maps and lanes.
#include "tests/unit/core_calls.h"

#include <pthread.h>
#include <string.h>

TEST(copies_reach_any_alignment) {
    static const size_t lengths[] = {0, 1, 4099, 3 * LANE_STAGING_BYTES + 5};
    for (size_t k = 0; k < COUNT_OF(lengths); k++) {
        describe_case("a copy of %zu bytes", lengths[k]);
        uint8_t *bytes = host_array(lengths[k], 1);
        for (size_t i = 0; i < lengths[k]; i++) bytes[i] = (uint8_t)random_bits();
        const Tensor from = upload_bytes(DATATYPE_UINT8, shape_vector(lengths[k]), bytes);
        device.misalignment++;
        const Tensor to = poisoned(DATATYPE_UINT8, from.shape);
        device.backend->copy(device.lane, to.data, from.data, lengths[k]);
        expect_same_bits("copy", &to, bytes);
        end_case();
    }
}

TEST(freed_memory_is_used_again) {
    skip_if_small(); // a sanitizer holds it back
    enum { BYTES = 8 << 20 };
    uintptr_t lowest = UINTPTR_MAX;
    uintptr_t highest = 0;
    for (int round = 0; round < 20; round++) {
        void *memory = NULL;
        assert_int_equal(device.backend->allocate(device.backend, BYTES, &memory), STATUS_OK);
        assert_int_equal((uintptr_t)memory % DEVICE_ALIGNMENT, 0);
        lowest = min_size(lowest, (uintptr_t)memory);
        highest = max_size(highest, (uintptr_t)memory);
        device.backend->release(device.backend, memory);
    }
    assert_true(highest - lowest < BYTES);
}

static void check_fill(Datatype datatype, size_t length) {
    static const char element[MAX_ELEMENT_SIZE] = {1, 2, 3, 4, 5, 6, 7, 8};
    describe_case("fill");
    const size_t size = datatype_size(datatype);
    char *wanted = host_array(length, size);
    for (size_t i = 0; i < length * size; i++) wanted[i] = element[i % size];
    const Tensor tensor = poisoned(datatype, shape_vector(length));
    device.backend->fill(device.lane, &tensor, element);
    expect_same_bits("tensor", &tensor, wanted);
    end_case();
}

TEST(fill_writes_each_element) {
    static const Datatype types[] = {DATATYPE_UINT8, DATATYPE_BF16, DATATYPE_INT32, DATATYPE_FP64};
    for (size_t type = 0; type < COUNT_OF(types); type++) {
        for (const size_t *length = edge_lengths(); *length != SIZE_MAX; length++) {
            device.misalignment = random_bits() % 3;
            check_fill(types[type], *length);
        }
        if (!small_run()) check_fill(types[type], 1100009);
    }
}

static void check_sum_axis(Datatype from_type, Datatype to_type, Axis axis) {
    describe_case("sum_axis of %s[%zu,%zu,%zu]", datatype_name(from_type), axis.outer, axis.length,
                  axis.inner);
    const Tensor from =
        random_tensor(from_type, (Shape){3, {axis.outer, axis.length, axis.inner}}, -1, 2);
    const Tensor to = poisoned(to_type, (Shape){2, {axis.outer, axis.inner}});
    const double *values = download(&from);
    Wanted *terms = wanted_array(axis.length);
    Wanted *sums = wanted_array(axis.outer * axis.inner);
    for (size_t row = 0; row < axis.outer * axis.inner; row++) {
        const size_t first = row / axis.inner * axis.length * axis.inner + row % axis.inner;
        for (size_t i = 0; i < axis.length; i++)
            terms[i] = wanted_value(values[first + i * axis.inner]);
        sums[row] = wanted_sum(terms, axis.length, 3);
    }
    device.backend->sum_axis(device.lane, &from, axis, &to, 3);
    expect_close("sums", &to, sums);
    end_case();
}

TEST(sums_along_any_axis) {
    static const Axis axes[] = {{1, 1, 1},     {3, 0, 5},     {0, 4, 2},     {37, 18, 1},
                                {2, 5, 257},   {3, 1031, 1},  {1, 70001, 1}, {70001, 2, 1},
                                {1, 2, 70001}, {1, 4099, 33}, {40, 33, 7}};
    for (size_t k = 0; k < (small_run() ? 6 : COUNT_OF(axes)); k++) {
        for (int type = 0; type < FLOAT_TYPE_COUNT; type++) {
            check_sum_axis(float_types[type], float_types[type], axes[k]);
            check_sum_axis(type % 2 ? DATATYPE_FP32 : DATATYPE_FP64, float_types[type], axes[k]);
        }
    }
}

// squared_hinge_loss's formula over [rows, columns], with a transposed input, a broadcast one of
// another type, and an output that uses every other element.
static void check_strided_map(Datatype datatype, size_t rows, size_t columns, bool by_row) {
    describe_case("a strided map of %s[%zu,%zu]", datatype_name(datatype), rows, columns);
    const Shape shape = {2, {rows, columns}};
    const Shape broadcast = {2, {by_row ? rows : 1, by_row ? 1 : columns}};
    const Tensor predicted = random_tensor(datatype, (Shape){2, {columns, rows}}, -1, 0);
    const Tensor labels = random_tensor(DATATYPE_FP16, broadcast, 0, 2);
    const Tensor terms = random_tensor(datatype, (Shape){3, {rows, columns, 2}}, 5, 5);
    const double *x = download(&predicted);
    const double *label = download(&labels);
    const size_t count = rows * columns;
    Wanted *wanted = wanted_array(2 * count);
    for (size_t i = 0; i < count; i++) {
        const size_t row = i / columns;
        const size_t column = i % columns;
        wanted[2 * i] =
            wanted_value(pow(1 - label[by_row ? row : column] * x[column * rows + row], 2));
        wanted[2 * i + 1] = wanted_value(5);
    }
    Map map = {.formula = op_find("squared_hinge_loss")->forward_formula,
               .datatype = datatype,
               .shape = shape,
               .inputs = {{predicted.data, datatype, 0, {1, rows}}, map_operand(&labels, &shape)},
               .outputs = {{terms.data, datatype, 0, {2 * columns, 2}}},
               .sum = poisoned(datatype_computed(datatype), (Shape){0}),
               .sum_divisor = 2};
    map_launch(device.lane, &map);
    expect_close("terms", &terms, wanted);
    for (size_t i = 0; i < count; i++) wanted[2 * i + 1] = wanted_value(0);
    const Wanted sum = wanted_sum(wanted, 2 * count, 2);
    expect_close("sum", &map.sum, &sum);
    end_case();
}

TEST(maps_follow_strides) {
    static const size_t sizes[][2] = {{1, 1}, {3, 5}, {2, 1031}, {1031, 2}, {301, 257}};
    for (size_t k = 0; k < COUNT_OF(sizes) - small_run(); k++)
        for (int type = 0; type < 2 * FLOAT_TYPE_COUNT; type++)
            check_strided_map(float_types[type / 2], sizes[k][0], sizes[k][1], type % 2);
}

// Threads only count, since cmocka's checks belong to the main thread.
typedef struct {
    pthread_t thread;
    Call call;
    Tensor result;
    const void *wanted;
    void *got;
    uint64_t fault;
    int correct_rounds;
} Client;

static int round_count(void) {
    return small_run() ? 2 : 25;
}

static void *run_client(void *argument) {
    Client *client = argument;
    Backend *backend = device.backend;
    Lane *lane = NULL;
    if (backend->open_lane(backend, LANE_COMPUTE, &lane) != STATUS_OK) return NULL;
    const size_t bytes = tensor_bytes(&client->result);
    for (int round = 0; round < round_count(); round++) {
        backend->fill(lane, &client->result, &(uint64_t){0});
        op_launch(lane, &client->call);
        backend->copy(lane, client->got, client->result.data, bytes);
        if (backend->finish(lane) != STATUS_OK || lane->fault != client->fault) continue;
        client->correct_rounds +=
            client->fault != NO_FAULT || memcmp(client->got, client->wanted, bytes) == 0;
    }
    backend->close_lane(lane);
    return NULL;
}

static void prepare_client(Client *client, Variant variant, bool faulty) {
    const Shape shape = {2, {small_run() ? 301 : 4099, 37}};
    *client = (Client){.call = random_call(variant, DATATYPE_FP32, shape)};
    if (faulty) client->call.inputs[1] = upload(DATATYPE_FP32, shape_vector(1), (double[]){NAN});
    prepare_call(&client->call);
    client->fault = launch_call(&client->call);
    assert_int_equal(client->fault != NO_FAULT, faulty);
    const Results results = results_of(&client->call, &(Reference){0});
    client->result = *results.each[client->call.op->is_loss ? 0 : results.count - 1].tensor;
    client->wanted = download_bytes(&client->result);
    client->got = host_array(tensor_bytes(&client->result), 1);
}

TEST(lanes_keep_their_results_and_faults_apart) {
    Client clients[VARIANT_COUNT + 1];
    for (size_t i = 0; i < VARIANT_COUNT; i++) prepare_client(&clients[i], core_variants[i], false);
    prepare_client(&clients[VARIANT_COUNT], (Variant){"digitize", false}, true);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        assert_int_equal(pthread_create(&clients[i].thread, NULL, run_client, &clients[i]), 0);
    for (size_t i = 0; i < COUNT_OF(clients); i++) pthread_join(clients[i].thread, NULL);
    describe_case("concurrent lanes");
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        if (clients[i].correct_rounds != round_count())
            report_mismatch("client %zu (%s) was right %d times of %d", i, clients[i].call.op->name,
                            clients[i].correct_rounds, round_count());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_reach_any_alignment),
        cmocka_unit_test(freed_memory_is_used_again),
        cmocka_unit_test(fill_writes_each_element),
        cmocka_unit_test(sums_along_any_axis),
        cmocka_unit_test(maps_follow_strides),
        cmocka_unit_test(lanes_keep_their_results_and_faults_apart),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}
