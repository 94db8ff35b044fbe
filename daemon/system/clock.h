#pragma once

#include <stdint.h>
#include <time.h>

typedef int64_t Nanoseconds;

#define MICROSECOND ((Nanoseconds)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER INT64_MAX

static inline Nanoseconds clock_read(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline Nanoseconds clock_now(void) {
    return clock_read(CLOCK_MONOTONIC);
}

static inline struct timespec clock_timespec(Nanoseconds time) {
    return (struct timespec){.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
}

static inline void clock_sleep(Nanoseconds duration) {
    const struct timespec interval = clock_timespec(duration);
    nanosleep(&interval, NULL);
}
