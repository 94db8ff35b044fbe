#include "daemon/scheduler/cost.h"

// Noise only ever adds time, so a faster run is believed at once, and a slower one if it repeats or
// is too slow for noise. A race between two runs loses one measurement.
enum { CONVINCING_RUNS = 3 };
#define USUAL_NOISE (20 * MICROSECOND)

#define GET(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define SET(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

void cost_guess(Cost *cost, Nanoseconds time, unsigned load) {
    SET(cost->time, time > 0 ? time : 1);
    SET(cost->load, load);
}

void cost_measure(Cost *cost, Nanoseconds elapsed, Nanoseconds own) {
    const Nanoseconds known = GET(cost->time);
    const unsigned slow_runs = GET(cost->slow_runs);
    const bool is_slow = own > known + known / 8 + USUAL_NOISE;
    if (is_slow && own <= BEYOND_NOISE) {
        if (slow_runs == 0 || own < GET(cost->fastest_slow_run)) SET(cost->fastest_slow_run, own);
        if (slow_runs + 1 == CONVINCING_RUNS) SET(cost->time, GET(cost->fastest_slow_run));
        SET(cost->slow_runs, (slow_runs + 1) % CONVINCING_RUNS);
        return;
    }
    if (is_slow) SET(cost->time, own);
    if (elapsed < known && elapsed > 0) SET(cost->time, elapsed);
    if (slow_runs > 0) SET(cost->slow_runs, 0);
}
