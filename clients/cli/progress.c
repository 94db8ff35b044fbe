#include "clients/cli/progress.h"

#include "clients/cli/table.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { WIDTH = 30, LEAST_BYTES = 1 << 20, LARGE_BYTES = 64 << 20 };

static double start;
static double last_drawn;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void progress_show(void *context, size_t done, size_t total) {
    (void)context;
    const double time = now();
    if (start == 0) start = time;
    const bool is_long = total >= LARGE_BYTES || (total >= LEAST_BYTES && time - start > 0.5);
    if (!is_long || time - last_drawn < 0.1 || !isatty(STDERR_FILENO)) return;
    last_drawn = time;
    const double share = (double)done / (double)total;
    fputs("\r[", stderr);
    for (int i = 0; i < WIDTH; i++) fputc(i < share * WIDTH ? '#' : '.', stderr);
    fprintf(stderr, "] %3.0f%% of %s, %s/s\033[K", 100 * share, size_text(total).text,
            size_text((size_t)((double)done / (time - start + 1e-3))).text);
}

void progress_end(void) {
    if (last_drawn > 0) fputs("\r\033[K", stderr);
    start = last_drawn = 0;
}
