// Clients in closed loops, the scheduler's policy and a device, in simulated time.
#pragma once

#include "daemon/scheduler/policy.h"

typedef enum {
    SIMULATED_CPU, // all that runs shares it
    SIMULATED_GPU, // short work first, and then in order of arrival
} SimulatedDevice;

// Its calls take `time` with the device to themselves.
typedef struct {
    size_t tenant;
    Nanoseconds time;
    unsigned load;       // 0: the whole device
    Nanoseconds pause;   // between a reply and the next call
    Nanoseconds segment; // between two chances to yield; 0: it has none
    uint64_t priority;
    Nanoseconds first_call;
    bool reconnects; // for each call
} Habit;

typedef struct {
    Turn turn;
    Flow flow;
    Habit habit;
    Nanoseconds next_call;
    Nanoseconds asked;
    Nanoseconds started;
    Nanoseconds reaches_device;
    double left;
    double left_of_segment;

    // Since the warm-up.
    size_t calls;
    double device_time; // times its load
    Nanoseconds longest_call;
} SimulatedClient;

enum { MOST_SIMULATED_TENANTS = 32, MOST_SIMULATED_CLIENTS = 128 };

typedef struct {
    SimulatedDevice device;
    Policy policy;
    Share shares[MOST_SIMULATED_TENANTS];
    SimulatedClient clients[MOST_SIMULATED_CLIENTS];
    size_t client_count;
    SimulatedClient *on_device[SCHEDULED_LANES];
    size_t on_device_count;
    Nanoseconds now;
    Nanoseconds measured_time;
    unsigned seed;
    size_t wakings;
    size_t most_long_running;
} Simulation;

// There is one, which this empties. All its tenants have a weight of 1.
Simulation *simulation_start(SimulatedDevice device);
// Returns the first of them.
SimulatedClient *simulation_add(Simulation *simulation, size_t count, Habit habit);
// Forgets the figures so far, and runs on for so long.
void simulation_run(Simulation *simulation, Nanoseconds duration);

// The part of the device that so many clients had.
double simulation_part(const Simulation *simulation, const SimulatedClient *first, size_t count);
