#include "tests/unit/simulation.h"

#include "tests/testing.h"

#define TICK (10 * MICROSECOND)
#define WAKING (50 * MICROSECOND) // for a thread that had to wait
#define REVIEW_INTERVAL (250 * MICROSECOND)

Simulation *simulation_start(SimulatedDevice device) {
    static Simulation simulation;
    simulation = (Simulation){device, .now = SECOND};
    policy_init(&simulation.policy);
    for (size_t i = 0; i < MOST_SIMULATED_TENANTS; i++) simulation.shares[i].weight = 1;
    return &simulation;
}

SimulatedClient *simulation_add(Simulation *simulation, size_t count, Habit habit) {
    SimulatedClient *first = &simulation->clients[simulation->client_count];
    simulation->client_count += count;
    assert_true(simulation->client_count <= MOST_SIMULATED_CLIENTS);
    if (habit.load == 0) habit.load = WHOLE_DEVICE;
    for (size_t i = 0; i < count; i++)
        first[i] =
            (SimulatedClient){.habit = habit, .next_call = simulation->now + habit.first_call};
    return first;
}

static void dispatch(Simulation *simulation) {
    const Nanoseconds now = simulation->now;
    for (Turn *turn = NULL; (turn = policy_grant(&simulation->policy, now));) {
        SimulatedClient *client = (SimulatedClient *)turn;
        for (const SimulatedClient *other = simulation->clients;
             other < simulation->clients + simulation->client_count; other++)
            assert_true(other == client || other->turn.state == TURN_NONE ||
                        other->turn.lane != turn->lane);
        assert_int_equal(turn->lane < SHORT_LANES, client->habit.time <= LONGEST_SHORT);
        policy_start(&simulation->policy, turn, now);
        client->reaches_device = client->started == now ? now : now + WAKING;
        simulation->wakings += client->started != now;
        client->left_of_segment = (double)client->habit.segment;
        simulation->on_device[simulation->on_device_count++] = client;
    }
}

static void call(Simulation *simulation, SimulatedClient *client) {
    const Habit *habit = &client->habit;
    if (habit->reconnects) client->flow = (Flow){0};
    client->turn = (Turn){&simulation->shares[habit->tenant], &client->flow, habit->priority,
                          habit->time, habit->load};
    client->left = (double)habit->time;
    client->asked = client->started = simulation->now;
    client->next_call = NEVER;
    policy_ask(&simulation->policy, &client->turn, simulation->now);
    dispatch(simulation);
}

static void advance(SimulatedClient *client, double speed) {
    client->left -= speed * TICK;
    client->left_of_segment -= speed * TICK;
    client->device_time += speed * TICK * client->habit.load / WHOLE_DEVICE;
}

static void work(Simulation *simulation) {
    double wanted = 0;
    size_t long_running = 0;
    for (size_t i = 0; i < simulation->on_device_count; i++) {
        const SimulatedClient *client = simulation->on_device[i];
        if (client->reaches_device <= simulation->now) wanted += client->habit.load;
        long_running += client->turn.track == TRACK_LONG;
    }
    simulation->most_long_running = max_size(simulation->most_long_running, long_running);
    double room = WHOLE_DEVICE;
    for (Track track = 0; track < TRACK_COUNT; track++) {
        for (size_t i = 0; i < simulation->on_device_count; i++) {
            SimulatedClient *client = simulation->on_device[i];
            if (client->turn.track != track || client->reaches_device > simulation->now) continue;
            double speed = simulation->device == SIMULATED_CPU ? WHOLE_DEVICE / wanted
                                                               : room / client->habit.load;
            if (speed > 1) speed = 1;
            room -= speed * client->habit.load;
            advance(client, speed);
        }
    }
}

// Returns whether it has left the device.
static bool end_or_yield(Simulation *simulation, SimulatedClient *client) {
    const Nanoseconds now = simulation->now;
    if (client->left <= 0) {
        policy_end(&simulation->policy, &client->turn, now, now - client->asked);
        client->calls++;
        if (now - client->asked > client->longest_call) client->longest_call = now - client->asked;
        client->next_call = now + client->habit.pause;
        return true;
    }
    if (client->habit.segment == 0 || client->left_of_segment > 0) return false;
    client->started = now;
    policy_offer(&simulation->policy, &client->turn, now);
    return true;
}

static void tick(Simulation *simulation) {
    // None is always the first of those that call at once.
    const size_t offset = (size_t)rand_r(&simulation->seed);
    for (size_t i = 0; i < simulation->client_count; i++) {
        SimulatedClient *client = &simulation->clients[(i + offset) % simulation->client_count];
        if (client->next_call <= simulation->now) call(simulation, client);
    }
    work(simulation);
    simulation->now += TICK;
    const size_t before = simulation->on_device_count;
    simulation->on_device_count = 0;
    for (size_t i = 0; i < before; i++)
        if (!end_or_yield(simulation, simulation->on_device[i]))
            simulation->on_device[simulation->on_device_count++] = simulation->on_device[i];
    if (simulation->on_device_count < before ||
        (simulation->policy.held && simulation->now % REVIEW_INTERVAL == 0))
        dispatch(simulation);
}

void simulation_run(Simulation *simulation, Nanoseconds duration) {
    for (size_t i = 0; i < simulation->client_count; i++) {
        SimulatedClient *client = &simulation->clients[i];
        client->calls = 0;
        client->device_time = 0;
        client->longest_call = 0;
    }
    simulation->measured_time = duration;
    simulation->wakings = 0;
    for (const Nanoseconds end = simulation->now + duration; simulation->now < end;)
        tick(simulation);
}

double simulation_part(const Simulation *simulation, const SimulatedClient *first, size_t count) {
    double time = 0;
    for (size_t i = 0; i < count; i++) time += first[i].device_time;
    return time / (double)simulation->measured_time;
}
