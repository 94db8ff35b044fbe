// The cache, and the recordings of the plans in it.
#include "daemon/runtime/execute.h"
#include "daemon/runtime/plan_cache.h"
#include "tests/unit/device.h"
#include "tests/unit/graphs.h"

static Cache cache;
static size_t charged;
static size_t limit;
static size_t destroyed;

static Status charge(void *context, size_t bytes) {
    (void)context;
    while (charged + bytes > limit)
        if (!cache_evict_one(&cache)) return fail(STATUS_OUT_OF_MEMORY, "no room");
    charged += bytes;
    return STATUS_OK;
}

static void refund(void *context, size_t bytes) {
    (void)context;
    charged -= bytes;
}

static void open_cache(size_t bytes) {
    limit = bytes;
    destroyed = 0;
    cache_init(&cache, (Payer){NULL, charge, refund});
}

static void close_cache(void) {
    cache_destroy(&cache);
    assert_int_equal(charged, 0);
}

static void count_destroyed(void *item) {
    (void)item;
    destroyed++;
}

static CacheEntry *add(size_t key, size_t bytes) {
    CacheEntry *entry = NULL;
    assert_ok(cache_add(&cache, (CacheKey){&key, sizeof key},
                        (CacheItem){NULL, count_destroyed, bytes, key % 2}, &entry));
    return entry;
}

static bool has(size_t key) {
    CacheEntry *entry = cache_find(&cache, (CacheKey){&key, sizeof key});
    cache_release(entry);
    return entry != NULL;
}

TEST(the_oldest_idle_item_gives_way) {
    open_cache(3500 << 10);
    CacheEntry *in_use = add(0, 1 << 20);
    cache_release(add(1, 1 << 20));
    cache_release(add(2, 1 << 20));
    assert_true(has(1));
    cache_release(add(3, 1 << 20));
    assert_true(has(0) && has(1) && !has(2) && has(3));
    cache_release(in_use);
    close_cache();
    assert_int_equal(destroyed, 4);
}

TEST(with_no_room_a_small_item_serves_once_and_a_large_one_is_refused) {
    open_cache(0);
    cache_release(add(0, 1000));
    assert_false(has(0));
    CacheEntry *entry = NULL;
    assert_int_equal(
        cache_add(&cache, (CacheKey){0}, (CacheItem){NULL, count_destroyed, 1 << 20}, &entry),
        STATUS_OUT_OF_MEMORY);
    assert_int_equal(destroyed, 2);
    close_cache();
}

TEST(it_keeps_within_its_own_limits) {
    open_cache(SIZE_MAX);
    for (size_t key = 0; key < 3 * (size_t)MAX_CACHED_ITEMS; key++) {
        cache_release(add(key, 0));
        assert_true(has(key));
    }
    assert_int_equal(destroyed, 2 * MAX_CACHED_ITEMS);
    for (size_t key = 0; key < 10; key++) cache_release(add(key, MAX_CACHED_BYTES / 4));
    assert_in_range(charged, MAX_CACHED_BYTES / 2, MAX_CACHED_BYTES);
    close_cache();
}

TEST(keys_that_never_come_again_push_out_none_that_do) {
    open_cache(SIZE_MAX);
    cache_release(add(0, 0));
    assert_true(has(0));
    const size_t count = 3 * (size_t)MAX_CACHED_ITEMS;
    for (size_t key = 1; key <= count; key++) cache_release(add(key, 0));
    assert_true(has(0));
    assert_in_range(count - destroyed, MAX_TRIAL_ITEMS, count / 20);
    close_cache();
}

TEST(a_long_cycle_of_keys_is_kept_from_its_second_round) {
    open_cache(SIZE_MAX);
    for (int round = 0; round < 3; round++) {
        for (size_t key = 0; key < MAX_CACHED_ITEMS / 2; key++) {
            if (has(key)) continue;
            assert_in_range(round, 0, 1);
            cache_release(add(key, 0));
        }
    }
    close_cache();
}

TEST(a_forgotten_item_outlasts_its_last_user) {
    open_cache(SIZE_MAX);
    CacheEntry *in_use = add(1, 0);
    for (size_t key = 2; key < 6; key++) cache_release(add(key, 0));
    cache_forget(&cache, 1);
    assert_true(!has(1) && has(2) && !has(3) && has(4) && !has(5));
    assert_int_equal(destroyed, 2);
    cache_release(in_use);
    assert_int_equal(destroyed, 3);
    close_cache();
}

typedef struct {
    Graph graph;
    InputSpec input;
    Output output;
    PlanCounts counts;
    Plan *plan;
} Doubler;

static void acquire(Doubler *doubler) {
    const PlanRequest request = {&doubler->graph, 1, &doubler->input, 1, &doubler->output, 1};
    assert_ok(plan_acquire(&cache, &doubler->counts, &request, device.backend, &doubler->plan));
}

// Eight times its input.
static void open_doubler(Doubler *doubler) {
    open_cache(SIZE_MAX);
    *doubler = (Doubler){.input = {"x", FLOATS(1)}};
    ValueId *last = &doubler->output.value;
    *last = add_input(&doubler->graph, "x");
    for (int i = 0; i < 3; i++) *last = add_binary(&doubler->graph, "add", *last, *last);
    acquire(doubler);
}

static void close_doubler(Doubler *doubler) {
    plan_release(doubler->plan);
    close_cache();
    graph_free(&doubler->graph);
}

TEST(a_plan_serves_only_the_call_that_it_was_made_for) {
    Doubler doubler;
    open_doubler(&doubler);
    const Plan *first = doubler.plan;
    const InputSpec others[] = {
        {"x", FLOATS(2)}, {"x", FLOATS(1, 1)}, {"x", {DATATYPE_FP16, {1, {1}}}}};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        doubler.input = others[i];
        acquire(&doubler);
    }
    doubler.input.type = FLOATS(1);
    doubler.output.keeping = KEPT_AS_TENSOR;
    acquire(&doubler);
    assert_int_equal(doubler.counts.made, 5);
    doubler.output.keeping = KEPT_FOR_REPLY;
    acquire(&doubler);
    assert_ptr_equal(doubler.plan, first);
    close_doubler(&doubler);
}

// Returns whether it was a replay.
static bool run(Plan *plan, char **bases, const Tensor *x, double value) {
    overwrite(x, &value);
    bases[FIRST_INPUT_BASE] = x->data;
    const bool is_replay = plan_queue(plan, device.lane, bases);
    assert_int_equal(finish_work(), NO_FAULT);
    const Tensor y = plan_output(plan, bases, 0);
    assert_true(download(&y)[0] == 8 * value);
    return is_replay;
}

TEST(a_recording_serves_only_its_own_addresses_and_mappings) {
    Doubler doubler;
    open_doubler(&doubler);
    char *bases[] = {scratch_memory(doubler.plan->layout.arena_bytes), scratch_memory(16), NULL};
    Tensor xs[20];
    for (size_t i = 0; i < COUNT_OF(xs); i++) xs[i] = poisoned(DATATYPE_FP32, shape_vector(1));
    const size_t unrecorded = charged;
    for (int i = 0; i < 5; i++) {
        assert_int_equal(run(doubler.plan, bases, &xs[0], i), i >= 2);
        assert_int_equal(run(doubler.plan, bases, &xs[1], -i), i >= 2);
    }
    assert_true(charged > unrecorded);
    device.backend->trim(device.backend);
    assert_false(run(doubler.plan, bases, &xs[0], 7));
    for (size_t i = 2; i < COUNT_OF(xs); i++)
        assert_false(run(doubler.plan, bases, &xs[i], (double)i));
    close_doubler(&doubler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_oldest_idle_item_gives_way),
        cmocka_unit_test(with_no_room_a_small_item_serves_once_and_a_large_one_is_refused),
        cmocka_unit_test(it_keeps_within_its_own_limits),
        cmocka_unit_test(keys_that_never_come_again_push_out_none_that_do),
        cmocka_unit_test(a_long_cycle_of_keys_is_kept_from_its_second_round),
        cmocka_unit_test(a_forgotten_item_outlasts_its_last_user),
        cmocka_unit_test(a_plan_serves_only_the_call_that_it_was_made_for),
        cmocka_unit_test(a_recording_serves_only_its_own_addresses_and_mappings),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}
