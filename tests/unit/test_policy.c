// The scheduler's policy, with a simulated clock and device.
#include "tests/testing.h"
#include "tests/unit/simulation.h"

#include <math.h>

#define US MICROSECOND
#define MS MILLISECOND
#define EACH_DEVICE(device)                                                                        \
    for (SimulatedDevice device = SIMULATED_CPU; device <= SIMULATED_GPU; device++)

enum { NARROW = WHOLE_DEVICE / 16 };

static const Habit small_call = {.time = 20 * US, .load = NARROW, .pause = 30 * US};
static const Habit endless = {.time = 1000 * SECOND, .segment = SLICE};

static Habit of_tenant(size_t tenant, Habit habit) {
    habit.tenant = tenant;
    return habit;
}

static void warm_up_and_run(Simulation *simulation, Nanoseconds duration) {
    simulation_run(simulation, 600 * MS);
    simulation_run(simulation, duration);
}

static bool is_near(double value, double expected) {
    return fabs(value / expected - 1) <= 0.1;
}

static bool shares_by_weight(SimulatedDevice device, size_t few, Habit of_few, Habit of_many,
                             double weight) {
    Simulation *simulation = simulation_start(device);
    simulation->shares[0].weight = weight;
    const SimulatedClient *many = simulation_add(simulation, 64, of_tenant(1, of_many));
    const SimulatedClient *own = simulation_add(simulation, few, of_few);
    warm_up_and_run(simulation, of_many.time + of_few.time > 10 * MS ? 3 * SECOND : SECOND / 2);
    const double parts[] = {simulation_part(simulation, own, few),
                            simulation_part(simulation, many, 64)};
    if (is_near(parts[0] / parts[1], weight) && parts[0] + parts[1] > 0.8) return true;
    print_error("device %d: %zu with calls of %ld us at a weight of %g had %.3f, and 64 with %ld "
                "us had %.3f\n",
                device, few, of_few.time / US, weight, parts[0], of_many.time / US, parts[1]);
    return false;
}

TEST(tenants_share_by_weight_whatever_their_connections_and_calls) {
    static const struct {
        size_t few;
        Nanoseconds time, others_time;
        unsigned load;
    } cases[] = {
        {2, 350 * US, 350 * US},
        {2, 900 * US, 900 * US},
        {2, 1500 * US, 1500 * US},
        {2, 3 * MS, 3 * MS},
        {2, 21 * MS, 21 * MS},
        {1, 21 * MS, 21 * MS},
        {1, 3 * MS, 3 * MS},
        {2, 3 * MS, 21 * MS},
        {2, 21 * MS, 3 * MS},
        {2, 350 * US, 21 * MS},
        {2, 21 * MS, 350 * US},
        {2, 5 * MS, 5 * MS, WHOLE_DEVICE / 2},
        {2, 800 * US, 800 * US, WHOLE_DEVICE / 2},
    };
    static const double weights[] = {1, 3, 1.0 / 3};
    bool are_fair = true;
    EACH_DEVICE(device) {
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            const Habit of_few = {0, cases[i].time, cases[i].load, 80 * US};
            const Habit of_many = {0, cases[i].others_time, cases[i].load, 80 * US};
            for (size_t j = 0; j < COUNT_OF(weights); j++)
                are_fair &= shares_by_weight(device, cases[i].few, of_few, of_many, weights[j]);
        }
    }
    assert_true(are_fair);
}

TEST(a_client_that_is_slow_to_come_back_loses_one_turn_and_no_backlog) {
    EACH_DEVICE(device) {
        const Habit prompt = {.time = 350 * US, .pause = 150 * US};
        assert_true(shares_by_weight(device, 2, prompt, prompt, 3));
        const Habit slow = {.time = 350 * US, .pause = 300 * US};
        assert_true(shares_by_weight(device, 2, slow, slow, 2));
    }
}

TEST(a_small_call_never_queues_behind_long_ones) {
    for (size_t tenant = 0; tenant < 2; tenant++) {
        for (size_t heavy = 1; heavy <= 36; heavy *= 6) {
            Simulation *simulation = simulation_start(SIMULATED_GPU);
            const Habit product = {.time = 21 * MS, .pause = 100 * US};
            const SimulatedClient *own = simulation_add(simulation, heavy, product);
            simulation_add(simulation, heavy, of_tenant(2, product));
            const SimulatedClient *small =
                simulation_add(simulation, 1, of_tenant(tenant, small_call));
            warm_up_and_run(simulation, SECOND);
            assert_int_equal(small->longest_call, small_call.time);
            assert_true(simulation_part(simulation, own, 2 * heavy) > 0.95);
            assert_int_equal(simulation->most_long_running, 1);
        }
    }
}

TEST(a_tenants_connections_share_evenly) {
    EACH_DEVICE(device) {
        Simulation *simulation = simulation_start(device);
        const SimulatedClient *first =
            simulation_add(simulation, 1, (Habit){.time = 30 * MS, .pause = 100 * US});
        simulation_add(simulation, 1, (Habit){.time = 2 * MS, .pause = 100 * US});
        simulation_add(simulation, 1, (Habit){.time = 9 * MS, .pause = 100 * US});
        warm_up_and_run(simulation, 3 * SECOND);
        for (size_t i = 0; i < 3; i++)
            assert_true(is_near(simulation_part(simulation, first + i, 1), 0.32));
    }
}

TEST(work_that_cannot_fill_the_device_runs_side_by_side) {
    Simulation *simulation = simulation_start(SIMULATED_CPU);
    const Habit narrow = {.time = 5 * MS, .load = NARROW, .pause = 50 * US};
    const SimulatedClient *one = simulation_add(simulation, 1, narrow);
    const SimulatedClient *many = simulation_add(simulation, 64, of_tenant(1, narrow));
    warm_up_and_run(simulation, SECOND);
    assert_true(simulation_part(simulation, one, 1) > 0.9 / 16);
    assert_true(simulation_part(simulation, many, 64) > 0.9);
}

TEST(most_of_a_crowd_of_tiny_calls_need_not_sleep_and_none_starves) {
    Simulation *simulation = simulation_start(SIMULATED_GPU);
    const SimulatedClient *crowd = simulation_add(simulation, MOST_SIMULATED_CLIENTS, small_call);
    warm_up_and_run(simulation, 200 * MS);
    size_t calls = 0;
    for (size_t i = 0; i < MOST_SIMULATED_CLIENTS; i++) calls += crowd[i].calls;
    for (size_t i = 0; i < MOST_SIMULATED_CLIENTS; i++) {
        assert_true(crowd[i].longest_call < 5 * MS);
        assert_true(crowd[i].calls > calls / MOST_SIMULATED_CLIENTS / 2);
    }
    assert_true(simulation->wakings < calls / 2);
    assert_true(simulation_part(simulation, crowd, MOST_SIMULATED_CLIENTS) > 0.45);
}

TEST(a_slow_client_is_not_waited_for) {
    Simulation *simulation = simulation_start(SIMULATED_GPU);
    const SimulatedClient *slow =
        simulation_add(simulation, 1, (Habit){0, 5 * MS, .pause = 30 * MS});
    simulation_add(simulation, 8, (Habit){1, 5 * MS});
    warm_up_and_run(simulation, SECOND);
    assert_true(slow->longest_call < 11 * MS);
    assert_true(simulation_part(simulation, slow, 9) > 0.98);
}

TEST(a_client_that_is_always_a_little_late_wastes_little) {
    Simulation *simulation = simulation_start(SIMULATED_GPU);
    const SimulatedClient *late =
        simulation_add(simulation, 1, (Habit){0, 5 * MS, .pause = 8 * MS});
    simulation_add(simulation, 8, (Habit){1, 5 * MS});
    warm_up_and_run(simulation, SECOND);
    assert_true(simulation_part(simulation, late, 9) > 0.95);
}

TEST(priority_orders_a_tenants_own_work_and_starves_nothing) {
    Simulation *simulation = simulation_start(SIMULATED_GPU);
    const SimulatedClient *first = simulation_add(simulation, 4, (Habit){0, 5 * MS, .priority = 1});
    const SimulatedClient *second =
        simulation_add(simulation, 2, (Habit){0, 5 * MS, .priority = 2});
    const SimulatedClient *last = simulation_add(simulation, 2, (Habit){0, 5 * MS});
    const SimulatedClient *other = simulation_add(simulation, 2, (Habit){1, 5 * MS});
    warm_up_and_run(simulation, 3 * SECOND);
    assert_true(is_near(simulation_part(simulation, other, 2), 0.5));
    assert_true(simulation_part(simulation, first, 4) > 0.42);
    for (size_t i = 0; i < 2; i++) assert_true(second[i].calls > 2 && last[i].calls > 2);
}

TEST(a_priority_starves_nothing_however_many_slices_its_calls_take) {
    for (Nanoseconds slices = 2; slices < 12; slices++) {
        Simulation *simulation = simulation_start(SIMULATED_GPU);
        Habit habit = {.time = slices * SLICE, .segment = SLICE};
        const SimulatedClient *last = simulation_add(simulation, 1, habit);
        habit.priority = 1;
        simulation_add(simulation, 2, habit);
        warm_up_and_run(simulation, 3 * SECOND);
        assert_true(last->calls > 0);
    }
}

TEST(a_lower_priority_comes_later_and_the_default_last) {
    static const uint64_t asked[] = {0, 7, 1, 2};
    static const uint64_t granted[] = {1, 2, 7, 0};
    Policy policy;
    policy_init(&policy);
    Share share = {1};
    Flow flows[COUNT_OF(asked)] = {0};
    Turn turns[COUNT_OF(asked)];
    for (size_t i = 0; i < COUNT_OF(asked); i++) {
        turns[i] = (Turn){&share, &flows[i], asked[i], SLICE, WHOLE_DEVICE};
        policy_ask(&policy, &turns[i], SECOND);
    }
    for (size_t i = 0; i < COUNT_OF(granted); i++) {
        Turn *turn = policy_grant(&policy, SECOND);
        assert_int_equal(turn->priority, granted[i]);
        assert_null(policy_grant(&policy, SECOND));
        assert_null(policy_find_stalled(&policy, SECOND + MS));
        assert_ptr_equal(policy_find_stalled(&policy, 2 * SECOND), turn);
        policy_withdraw(&policy, turn);
    }
    assert_null(policy.active);
    assert_int_equal(policy.tracks[TRACK_LONG].free_count, LONG_LANES);
}

TEST(endless_work_gives_way_to_other_tenants_and_to_much_shorter_work) {
    EACH_DEVICE(device) {
        Simulation *simulation = simulation_start(device);
        const SimulatedClient *own = simulation_add(simulation, 40, endless);
        const SimulatedClient *shorter = simulation_add(
            simulation, 1,
            (Habit){0, 50 * MS, .pause = 200 * MS, .segment = SLICE, .first_call = 100 * MS});
        const SimulatedClient *other = simulation_add(simulation, 1, of_tenant(1, endless));
        warm_up_and_run(simulation, 3 * SECOND);
        assert_true(is_near(simulation_part(simulation, other, 1), 0.5));
        assert_true(shorter->calls > 5 && shorter->longest_call < 250 * MS);
        size_t begun = 0;
        for (size_t i = 0; i < 40; i++) begun += own[i].turn.lane != NO_LANE;
        assert_int_equal(begun, 1);
    }
}

TEST(endless_work_of_many_tenants_leaves_a_lane) {
    Simulation *simulation = simulation_start(SIMULATED_GPU);
    for (size_t i = 1; i < MOST_SIMULATED_TENANTS; i++)
        simulation_add(simulation, 1, of_tenant(i, endless));
    const SimulatedClient *brief =
        simulation_add(simulation, 1, (Habit){0, 5 * MS, .pause = 200 * MS});
    warm_up_and_run(simulation, 2 * SECOND);
    assert_true(brief->calls > 3 && brief->longest_call < 300 * MS);
}

TEST(new_connections_do_not_starve_an_old_one) {
    Simulation *simulation = simulation_start(SIMULATED_GPU);
    const SimulatedClient *old = simulation_add(simulation, 1, (Habit){.time = 8 * MS});
    simulation_add(simulation, 7, (Habit){.time = 8 * MS, .reconnects = true});
    warm_up_and_run(simulation, 3 * SECOND);
    assert_true(simulation_part(simulation, old, 1) > 0.75 / 8);
    assert_true(old->longest_call < 200 * MS);
}

TEST(idle_time_earns_no_credit) {
    Simulation *simulation = simulation_start(SIMULATED_GPU);
    const SimulatedClient *early = simulation_add(simulation, 4, (Habit){0, 5 * MS});
    simulation_add(simulation, 4, (Habit){1, 5 * MS, .first_call = 5 * SECOND});
    simulation_run(simulation, 5 * SECOND);
    simulation_run(simulation, 200 * MS);
    assert_true(is_near(simulation_part(simulation, early, 4), 0.5));
}

TEST(a_cost_follows_measurements_and_not_their_noise) {
    Cost cost = {0};
    cost_guess(&cost, 5 * MS, WHOLE_DEVICE);
    cost_measure(&cost, 20 * US, 20 * US);
    assert_int_equal(cost_time(&cost), 20 * US);
    for (int i = 0; i < 30; i++) cost_measure(&cost, 9 * MS, i % 3 ? 9 * MS : 21 * US);
    cost_measure(&cost, 2 * MS, 5 * US);
    assert_int_equal(cost_time(&cost), 20 * US);
    for (Nanoseconds time = 3; time <= 5; time++) cost_measure(&cost, time * MS, time * MS);
    assert_int_equal(cost_time(&cost), 3 * MS);
    cost_measure(&cost, SECOND, SECOND);
    assert_int_equal(cost_time(&cost), SECOND);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tenants_share_by_weight_whatever_their_connections_and_calls),
        cmocka_unit_test(a_client_that_is_slow_to_come_back_loses_one_turn_and_no_backlog),
        cmocka_unit_test(a_small_call_never_queues_behind_long_ones),
        cmocka_unit_test(a_tenants_connections_share_evenly),
        cmocka_unit_test(work_that_cannot_fill_the_device_runs_side_by_side),
        cmocka_unit_test(most_of_a_crowd_of_tiny_calls_need_not_sleep_and_none_starves),
        cmocka_unit_test(a_slow_client_is_not_waited_for),
        cmocka_unit_test(a_client_that_is_always_a_little_late_wastes_little),
        cmocka_unit_test(priority_orders_a_tenants_own_work_and_starves_nothing),
        cmocka_unit_test(a_priority_starves_nothing_however_many_slices_its_calls_take),
        cmocka_unit_test(a_lower_priority_comes_later_and_the_default_last),
        cmocka_unit_test(endless_work_gives_way_to_other_tenants_and_to_much_shorter_work),
        cmocka_unit_test(endless_work_of_many_tenants_leaves_a_lane),
        cmocka_unit_test(new_connections_do_not_starve_an_old_one),
        cmocka_unit_test(idle_time_earns_no_credit),
        cmocka_unit_test(a_cost_follows_measurements_and_not_their_noise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
