#include "daemon/scheduler/policy.h"

#include <utlist.h>

// How much work a track takes once the device is full.
static const Nanoseconds most_backlog[TRACK_COUNT] = {2 * MILLISECOND, 4 * MILLISECOND};

#define SLACK (2.0 * MILLISECOND) // a lesser lead is none
// Whoever is back this soon has been busy all along, and keeps up to so much of its lag.
#define BRIEF_ABSENCE (10 * MILLISECOND)
#define LONGEST_LAG (250.0 * MILLISECOND)
#define LONGEST_EXPECTATION (5 * MILLISECOND)
#define SLOW_RETURN MILLISECOND
#define LONGEST_GRANT (20 * MILLISECOND)
#define ALLOWANCE_RATE (1.0 / 16)

enum {
    EXPECTATION_PARTS = 4, // a client is waited for this much less than its turn took
    RETURNS_PER_CHANCE = 3,
    MOST_OUTRANKED = 8,
    MUCH_SHORTER = 4,
    MOST_PASSES_OF_ONE = 15,
    MOST_PASSES = 16,
    BUSY_LANES = 10,
    FARTHEST_SEARCH = 64, // for a place in a queue; beyond that the order is only roughly right
    // Long lanes that work of many slices leaves to other tenants, and to work of one slice.
    LANES_FOR_OTHERS = 4,
    LANES_FOR_ONE_SLICE = 1,
};

static double larger(double a, double b) {
    return a > b ? a : b;
}

static Nanoseconds least(Nanoseconds a, Nanoseconds b) {
    return a < b ? a : b;
}

static uint64_t rank_of(const Turn *turn) {
    return turn->priority - 1;
}

static bool is_wide(const Turn *turn) {
    return turn->load > WHOLE_DEVICE / 2;
}

static bool is_tiny(const Turn *turn) {
    return turn->cost < LONGEST_TINY && turn->priority == 0;
}

static Nanoseconds backlog_of(const Turn *turn) {
    return turn->cost / WHOLE_DEVICE * turn->load;
}

void policy_init(Policy *policy) {
    *policy = (Policy){0};
    for (int lane = SCHEDULED_LANES - 1; lane >= 0; lane--) {
        TrackState *track = &policy->tracks[lane < SHORT_LANES ? TRACK_SHORT : TRACK_LONG];
        track->free_lanes[track->free_count++] = lane;
    }
}

void policy_set_weight(Policy *policy, Share *share, double weight) {
    if (share->turns > 0) policy->active_weight += weight - share->weight;
    share->weight = weight;
}

// The clocks move as each would if all had even parts, so that newcomers pass nobody for ever.
static void charge(Policy *policy, Turn *turn, Nanoseconds time) {
    Share *share = turn->share;
    const double amount = (double)time * turn->load / WHOLE_DEVICE;
    turn->ran += time;
    turn->progress = policy->tracks[turn->track].progress;
    turn->flow->used += amount;
    share->used += amount / share->weight;
    share->clock += amount / (double)share->turns;
    policy->clock += amount / policy->active_weight;
    if (turn->track == TRACK_SHORT) share->allowance = larger(share->allowance - amount, -SLACK);
}

static Nanoseconds uncharged(const Policy *policy, const Turn *turn) {
    return (Nanoseconds)(policy->tracks[turn->track].progress - turn->progress);
}

// Threads read the time before they take the lock, so it may seem to go back.
static void advance(Policy *policy, Nanoseconds now) {
    if (now <= policy->now) return;
    for (TrackState *track = policy->tracks; track < policy->tracks + TRACK_COUNT; track++) {
        const unsigned load = track->running_load;
        const double speed = load > WHOLE_DEVICE ? (double)WHOLE_DEVICE / load : 1;
        track->progress = load == 0 ? 0 : track->progress + (double)(now - policy->now) * speed;
    }
    policy->now = now;
    for (Turn *turn = policy->granted; turn; turn = turn->next)
        if (turn->state == TURN_RUNNING && uncharged(policy, turn) > 0)
            charge(policy, turn, uncharged(policy, turn));
}

// Tiny ones keep their order of arrival, since what they have used is mostly noise.
static bool precedes(const Turn *turn, const Turn *other) {
    if (rank_of(turn) != rank_of(other)) return rank_of(turn) < rank_of(other);
    return turn->place < other->place && !(is_tiny(turn) && is_tiny(other));
}

// NULL if it goes first.
static Turn *turn_before(Turn *queue, const Turn *turn) {
    if (!queue || precedes(turn, queue)) return NULL;
    Turn *before = queue->prev;
    if (rank_of(turn) < rank_of(before)) {
        for (before = queue; !precedes(turn, before->next);) before = before->next;
        return before;
    }
    for (int i = 0; i < FARTHEST_SEARCH && precedes(turn, before); i++) before = before->prev;
    return before;
}

// NOLINTBEGIN(readability-function-cognitive-complexity): utlist's macros
static void enqueue(Policy *policy, Turn *turn) {
    Turn **queue = &turn->share->queues[turn->track];
    turn->place = turn->flow->used;
    Turn *before = turn_before(*queue, turn);
    DL_APPEND_ELEM(*queue, before, turn);
    if (turn->lane != NO_LANE) DL_APPEND2(turn->share->paused, turn, previous_paused, next_paused);
    turn->state = TURN_WAITING;
    turn->since = policy->now;
    turn->share->waiting++;
    turn->share->waiting_time += turn->cost;
    policy->tracks[turn->track].waiting++;
}

static void dequeue(Policy *policy, Turn *turn) {
    DL_DELETE(turn->share->queues[turn->track], turn);
    if (turn->lane != NO_LANE) DL_DELETE2(turn->share->paused, turn, previous_paused, next_paused);
    if (policy->held == turn) policy->held = NULL;
    if (policy->newcomer == turn) policy->newcomer = NULL;
    turn->share->waiting--;
    turn->share->waiting_time -= turn->cost;
    policy->tracks[turn->track].waiting--;
}

static void take_room(Policy *policy, Turn *turn) {
    TrackState *track = &policy->tracks[turn->track];
    if (turn->lane == NO_LANE) {
        turn->lane = track->free_lanes[--track->free_count];
        turn->share->long_lanes += turn->track == TRACK_LONG;
    }
    track->load += turn->load;
    track->backlog += backlog_of(turn);
    turn->share->loads[turn->track] += turn->load;
    turn->state = TURN_GRANTED;
    turn->since = policy->now;
    if (turn->track == TRACK_LONG) DL_APPEND(policy->granted, turn);
}

static void leave_room(Policy *policy, Turn *turn) {
    TrackState *track = &policy->tracks[turn->track];
    track->load -= turn->load;
    track->backlog -= backlog_of(turn);
    turn->share->loads[turn->track] -= turn->load;
    if (turn->state == TURN_RUNNING) track->running_load -= turn->load;
    if (turn->track == TRACK_LONG) DL_DELETE(policy->granted, turn);
}

static void join(Policy *policy, Share *share) {
    const bool was_busy = share->turns > 0 || policy->now - share->last_end < BRIEF_ABSENCE;
    share->used = larger(share->used, policy->clock - (was_busy ? LONGEST_LAG / share->weight : 0));
    if (share->turns++ > 0) return;
    DL_APPEND(policy->active, share);
    policy->active_weight += share->weight;
}

static void part(Policy *policy, Share *share) {
    share->last_end = policy->now;
    if (--share->turns > 0) return;
    DL_DELETE(policy->active, share);
    policy->active_weight = policy->active ? policy->active_weight - share->weight : 0;
}
// NOLINTEND(readability-function-cognitive-complexity)

void policy_ask(Policy *policy, Turn *turn, Nanoseconds now) {
    Share *share = turn->share;
    Flow *flow = turn->flow;
    advance(policy, now);
    join(policy, share);
    flow->absence = flow->share == share ? policy->now - flow->last_end : NEVER;
    flow->used = larger(flow->share == share ? flow->used : 0,
                        share->clock - (flow->absence < BRIEF_ABSENCE ? LONGEST_LAG : 0));
    flow->share = share;
    for (size_t i = 0; policy->now < policy->expects_until && i < MOST_EXPECTED; i++)
        if (policy->expected[i].flow == flow) policy->expected[i].until = 0;
    turn->track = track_of(turn->cost);
    turn->lane = NO_LANE;
    turn->ran = 0;
    enqueue(policy, turn);
    policy->newcomer = turn;
}

// Work that has begun holds memory and locks, so its own tenant's passes it only for a reason.
static bool may_begin(const Policy *policy, const Turn *turn) {
    const Share *share = turn->share;
    unsigned spared = 0;
    if (turn->cost > SLICE) spared = share->long_lanes > 0 ? LANES_FOR_OTHERS : LANES_FOR_ONE_SLICE;
    if (policy->tracks[turn->track].free_count <= spared) return false;
    if (turn->track == TRACK_SHORT || turn->cost <= SLICE) return true;
    for (const Turn *begun = share->paused; begun; begun = begun->next_paused)
        if (rank_of(begun) <= rank_of(turn) && begun->cost / MUCH_SHORTER < turn->cost)
            return false;
    return true;
}

// The first in order, or now and then the oldest, so that no priority starves.
static Turn *first_of(const Policy *policy, const Share *share, Track track) {
    const bool by_age = share->outranked[track] >= MOST_OUTRANKED;
    Turn *first = NULL;
    for (Turn *turn = share->queues[track]; turn && (by_age || !first); turn = turn->next)
        if ((!first || turn->since < first->since) &&
            (turn->lane != NO_LANE || may_begin(policy, turn)))
            first = turn;
    return first;
}

static bool is_ahead(const Share *share, const Share *other) {
    return (share->used - other->used) * share->weight > SLACK;
}

// The load of the clients that are about to come back, and would go first.
static unsigned expected_before(const Policy *policy, const Turn *turn) {
    unsigned load = 0;
    for (size_t i = 0; policy->now < policy->expects_until && i < MOST_EXPECTED; i++) {
        const Expected *each = &policy->expected[i];
        if (policy->now >= each->until) continue;
        if (each->share == turn->share
                ? turn->track == TRACK_LONG && turn->place > each->flow_used + SLACK
                : is_ahead(turn->share, each->share))
            load += each->load;
    }
    return load;
}

// Whether the device is full, and the turn would take it from those who are owed it.
static bool is_held_back(const Policy *policy, const Turn *turn) {
    const Share *share = turn->share;
    const unsigned load = policy->tracks[TRACK_SHORT].load + policy->tracks[TRACK_LONG].load;
    const unsigned expected = expected_before(policy, turn);
    if (load + expected < WHOLE_DEVICE) return false;
    if (expected > 0) return true;
    const Share *departed = policy->departed;
    if (departed && departed->turns == 0 && policy->now - departed->last_end < SLOW_RETURN &&
        is_ahead(share, departed))
        return true;
    unsigned wanted = 0;
    for (const Share *other = policy->active; other; other = other->next)
        if (is_ahead(share, other))
            wanted += other->waiting > 0 ? WHOLE_DEVICE
                                         : other->loads[TRACK_SHORT] + other->loads[TRACK_LONG];
    return wanted >= WHOLE_DEVICE / 2;
}

static bool has_room(const Policy *policy, const Turn *turn) {
    const TrackState *track = &policy->tracks[turn->track];
    if (track->load < WHOLE_DEVICE) return true;
    if (is_wide(turn) && track->load - turn->share->loads[turn->track] > WHOLE_DEVICE / 2)
        return false;
    return track->backlog + backlog_of(turn) <= most_backlog[turn->track];
}

static bool has_allowance(const Policy *policy, Share *share) {
    share->allowance += (double)(policy->now - share->allowance_at) * ALLOWANCE_RATE;
    share->allowance_at = policy->now;
    if (share->allowance > LONGEST_SHORT) share->allowance = LONGEST_SHORT;
    return share->allowance > 0;
}

static Turn *first_of_all(const Policy *policy, Track track, bool needs_allowance) {
    Turn *first = NULL;
    for (Share *share = policy->active; share; share = share->next) {
        if (!share->queues[track] || (first && first->share->used <= share->used)) continue;
        if (needs_allowance && !has_allowance(policy, share)) continue;
        Turn *own = first_of(policy, share, track);
        if (own && has_room(policy, own)) first = own;
    }
    return first;
}

static bool may_pass(const Policy *policy, const Turn *newcomer) {
    return is_tiny(newcomer) && newcomer->flow->passes < MOST_PASSES_OF_ONE &&
           has_room(policy, newcomer) && !is_held_back(policy, newcomer);
}

// That one, or a newcomer, or NULL to keep the lane for one. A newcomer that may not pass lets one
// sleeper take its place.
static Turn *or_newcomer(Policy *policy, Turn *first) {
    Turn *newcomer = policy->newcomer;
    if (first != newcomer && is_tiny(first) && policy->passes < MOST_PASSES) {
        if (newcomer && may_pass(policy, newcomer)) {
            policy->passes++;
            newcomer->flow->passes++;
            return newcomer;
        }
        if (!newcomer && SHORT_LANES - policy->tracks[TRACK_SHORT].free_count >= BUSY_LANES)
            return NULL;
        policy->newcomer = NULL;
    }
    policy->passes = first->flow->passes = 0;
    return first;
}

static Turn *choose(Policy *policy, Track track) {
    const TrackState *state = &policy->tracks[track];
    if (state->waiting == 0 || (track == TRACK_SHORT && state->free_count == 0)) return NULL;
    Turn *first = first_of_all(policy, track, false);
    if (!first) return NULL;
    if (!is_held_back(policy, first))
        return track == TRACK_SHORT ? or_newcomer(policy, first) : first;
    policy->held = first;
    return track == TRACK_SHORT ? first_of_all(policy, track, true) : NULL;
}

Turn *policy_grant(Policy *policy, Nanoseconds now) {
    advance(policy, now);
    policy->held = NULL;
    Turn *turn = choose(policy, TRACK_SHORT);
    if (!turn) turn = choose(policy, TRACK_LONG);
    if (!turn) {
        policy->newcomer = NULL;
        return NULL;
    }
    Share *share = turn->share;
    unsigned *outranked = &share->outranked[turn->track];
    const bool outranks = rank_of(share->queues[turn->track]->prev) > rank_of(turn);
    // While begun work keeps the oldest from beginning, that one's turn is still to come.
    if (*outranked < MOST_OUTRANKED || turn->lane == NO_LANE)
        *outranked = (*outranked + 1) % (MOST_OUTRANKED + 1);
    if (!outranks) *outranked = 0;
    dequeue(policy, turn);
    take_room(policy, turn);
    policy->clock = larger(policy->clock, share->used);
    share->clock = larger(share->clock, turn->place);
    return turn;
}

static bool is_hindered(const Policy *policy, const Turn *turn) {
    if (turn->track == TRACK_LONG) return false;
    return policy->granted ||
           (!is_wide(turn) && policy->tracks[TRACK_SHORT].load - turn->load >= WHOLE_DEVICE);
}

void policy_start(Policy *policy, Turn *turn, Nanoseconds now) {
    advance(policy, now);
    turn->state = TURN_RUNNING;
    turn->progress = policy->tracks[turn->track].progress;
    turn->was_hindered = is_hindered(policy, turn);
    policy->tracks[turn->track].running_load += turn->load;
}

void policy_offer(Policy *policy, Turn *turn, Nanoseconds now) {
    advance(policy, now);
    leave_room(policy, turn);
    if (turn->cost < turn->ran) turn->cost = turn->ran;
    enqueue(policy, turn);
}

// What it takes, long work that fills the device has lost.
static void charge_short(Policy *policy, Turn *turn, Nanoseconds elapsed) {
    Nanoseconds time = least(uncharged(policy, turn), elapsed);
    turn->was_hindered |= is_hindered(policy, turn);
    if (turn->was_hindered && time <= BEYOND_NOISE) time = least(elapsed, turn->cost);
    has_allowance(policy, turn->share);
    charge(policy, turn, time);
    TrackState *overtaken = &policy->tracks[TRACK_LONG];
    if (overtaken->running_load >= WHOLE_DEVICE)
        overtaken->progress -= (double)time * turn->load / overtaken->running_load;
}

// A client may be slow only because the next turn takes the core that it needs. So one that is busy
// gets another chance now and then.
static bool is_worth_expecting(const Turn *turn, Nanoseconds patience) {
    Flow *flow = turn->flow;
    if (flow->absence <= patience) return true;
    return turn->ran >= LONGEST_TINY && flow->absence < BRIEF_ABSENCE &&
           ++flow->late_returns % RETURNS_PER_CHANCE == 0;
}

static void finish(Policy *policy, Turn *turn, Nanoseconds elapsed) {
    if (turn->track == TRACK_SHORT) charge_short(policy, turn, elapsed);
    turn->ran = least(turn->ran, elapsed);
    if (is_wide(turn) && turn->share->turns == 1) policy->departed = turn->share;
    // Two wide turns that share the device end together, and their clients are then both away. So
    // the patience goes by the time that they took together.
    const Nanoseconds stay = is_wide(turn) ? least(elapsed, 2 * turn->ran) : turn->ran;
    const Nanoseconds patience = least(stay / EXPECTATION_PARTS, LONGEST_EXPECTATION);
    if (!is_worth_expecting(turn, patience)) return;
    Expected *place = policy->expected;
    for (size_t i = 1; i < MOST_EXPECTED; i++)
        if (policy->expected[i].until < place->until) place = &policy->expected[i];
    *place =
        (Expected){turn->share, turn->flow, turn->flow->used, turn->load, policy->now + patience};
    if (place->until > policy->expects_until) policy->expects_until = place->until;
}

void policy_withdraw(Policy *policy, Turn *turn) {
    if (turn->state == TURN_WAITING)
        dequeue(policy, turn);
    else
        leave_room(policy, turn);
    if (turn->lane != NO_LANE) {
        TrackState *track = &policy->tracks[turn->track];
        track->free_lanes[track->free_count++] = turn->lane;
        turn->share->long_lanes -= turn->track == TRACK_LONG;
    }
    part(policy, turn->share);
    turn->state = TURN_NONE;
}

void policy_end(Policy *policy, Turn *turn, Nanoseconds now, Nanoseconds elapsed) {
    if (turn->state == TURN_NONE) return;
    advance(policy, now);
    if (turn->state == TURN_RUNNING) finish(policy, turn, elapsed);
    if (turn->ran > 0) turn->flow->last_end = policy->now;
    policy_withdraw(policy, turn);
}

Turn *policy_find_stalled(const Policy *policy, Nanoseconds now) {
    for (Turn *turn = policy->granted; turn; turn = turn->next)
        if (turn->state == TURN_GRANTED && now - turn->since > LONGEST_GRANT) return turn;
    return NULL;
}
