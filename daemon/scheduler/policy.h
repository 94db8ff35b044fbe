// Who gets the device next. It has no clock, lock or thread: its caller says what time it is.
//
//     policy_ask(policy, &turn, now);
//     while ((next = policy_grant(policy, now))) ... tell its owner ...
//     policy_start(policy, &turn, now);         // once granted, as it reaches the device
//     policy_end(policy, &turn, now, elapsed);  // and then grant again
//
// Short and long work each have a track, with its own lanes, queue and room. A track takes work
// until the device is full. Beyond that it takes a few milliseconds more, which hides the time
// between two turns, but only of the tenant that fills it, so that the time is known to be that
// tenant's. Short work does not count long work, which it overtakes on the device.
//
// The order is start-time fair queuing, twice: the tenant that has used least for its weight, and
// then by priority its connection that has used least. An order alone would not do, since a client
// has nothing waiting between a reply and its next request. So a full device takes no more from a
// tenant that is ahead, and a client that is behind and tends to come straight back is waited for.
// While a slower one is away, the tenant that is ahead may fill the device, but gets no backlog.
//
// A tiny call is over sooner than a thread wakes. Were those served in order, a queue of them would
// never drain, and each would sleep. So on a busy device, a connection passes the queue for a
// few calls in a row, and then joins it.
//
// Long work offers its turn after each slice. If it loses it, it keeps its lane, and waits again.
#pragma once

#include "daemon/scheduler/cost.h"

#include <stddef.h>

enum { SHORT_LANES = 16, LONG_LANES = 24, SCHEDULED_LANES = SHORT_LANES + LONG_LANES };
enum { NO_LANE = -1 };

#define LONGEST_TINY (100 * MICROSECOND)
#define LONGEST_SHORT MILLISECOND
#define SLICE (10 * MILLISECOND)

typedef enum { TRACK_SHORT, TRACK_LONG, TRACK_COUNT } Track;

typedef struct Turn Turn;
typedef struct Share Share;

// A tenant's standing. Zero but for `weight` is a new one.
struct Share {
    double weight;
    double used;      // nanoseconds of the whole device, over its weight
    double clock;     // the `used` at which one of its connections starts
    double allowance; // of short work that is not held back even if it is ahead
    Nanoseconds allowance_at;
    Nanoseconds last_end;
    Turn *queues[TRACK_COUNT];       // by priority, and then by `place`
    unsigned outranked[TRACK_COUNT]; // turns in a row that passed over a lower priority
    size_t waiting;
    Nanoseconds waiting_time; // the cost of those
    size_t turns;             // waiting or granted
    unsigned loads[TRACK_COUNT];
    unsigned long_lanes;
    Turn *paused;
    Share *prev, *next;
};

// A connection's standing in its tenant. Zero is a new one.
typedef struct {
    const Share *share;
    double used;
    Nanoseconds last_end;
    Nanoseconds absence; // between its last two turns
    unsigned late_returns;
    unsigned passes; // since it last waited
} Flow;

typedef enum { TURN_NONE, TURN_WAITING, TURN_GRANTED, TURN_RUNNING } TurnState;

// One run's claim on the device. Its owner sets the first five before asking.
struct Turn {
    Share *share;
    Flow *flow;
    uint64_t priority; // 1 is the highest, and 0 comes last
    Nanoseconds cost;
    unsigned load;

    TurnState state;
    Track track;
    int lane;          // below SHORT_LANES for a short one
    bool was_hindered; // it may have spent most of its time behind other work
    Nanoseconds ran;   // as if it had had the device to itself
    Nanoseconds since; // it has been waiting, or granted
    double place;      // its flow's `used` when it asked
    double progress;   // its track's, when it was last charged
    Turn *prev, *next;
    Turn *previous_paused, *next_paused;
};

typedef struct {
    int free_lanes[LONG_LANES];
    unsigned free_count;
    size_t waiting;
    unsigned load; // of what is granted
    Nanoseconds backlog;
    unsigned running_load;
    double progress; // time, slowed while what is running adds up to more than the device
} TrackState;

// A client whose turn has just ended, and whose next is worth waiting for.
typedef struct {
    const Share *share;
    const Flow *flow; // only compared, since it may be gone
    double flow_used;
    unsigned load;
    Nanoseconds until;
} Expected;

enum { MOST_EXPECTED = 4 };

typedef struct {
    Nanoseconds now;
    TrackState tracks[TRACK_COUNT];
    Turn *granted; // the long ones
    Share *active;
    double active_weight;
    double clock; // the `used` at which a tenant starts
    Expected expected[MOST_EXPECTED];
    Nanoseconds expects_until; // the latest of theirs
    const Share *departed;     // the latest tenant whose only turn was wide, and ended
    Turn *newcomer;            // it has just asked, and its thread is awake
    unsigned passes;           // newcomers in a row that went before a tiny turn
    Turn *held;                // by the last policy_grant(), for a reason that time alone may end
} Policy;

void policy_init(Policy *policy);
void policy_set_weight(Policy *policy, Share *share, double weight);

void policy_ask(Policy *policy, Turn *turn, Nanoseconds now);
// The next turn that may go, which now has its lane. NULL if there is none.
Turn *policy_grant(Policy *policy, Nanoseconds now);
void policy_start(Policy *policy, Turn *turn, Nanoseconds now);
// For a long one that is running: it waits again, and may well be the next to be granted.
void policy_offer(Policy *policy, Turn *turn, Nanoseconds now);
// For one that is waiting or granted, and has not begun: as if it had never asked.
void policy_withdraw(Policy *policy, Turn *turn);
// In any state. `elapsed` is the time for which its owner saw it run.
void policy_end(Policy *policy, Turn *turn, Nanoseconds now, Nanoseconds elapsed);

// One that was granted long ago and has not started, or NULL. Its owner is waiting for something
// else, perhaps for work that needs its room.
Turn *policy_find_stalled(const Policy *policy, Nanoseconds now);

static inline Track track_of(Nanoseconds cost) {
    return cost > LONGEST_SHORT ? TRACK_LONG : TRACK_SHORT;
}
