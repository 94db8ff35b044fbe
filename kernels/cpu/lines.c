#include "kernels/cpu/items.h"
#include "kernels/math/line_formulas.h"

ITEM_TASK(run_share, Lines, run_line_task)

// An element of a line that is being sorted.
typedef struct {
    size_t position;
    uint64_t rank;
} Entry;

// A sorted run, and the first element of its line.
typedef struct {
    const uint64_t *positions;
    size_t size;
    size_t first;
} Run;

static Run run_of(const Lines *lines, size_t line, size_t number) {
    const size_t size = run_size(lines, number);
    const size_t place = size > 0 ? number * min_size(lines->width, lines->kept) : 0;
    return (Run){(const uint64_t *)lines->other.data + line * lines->axis.length + place, size,
                 line_element(lines->axis, line, 0)};
}

static inline Entry entry_at(const Lines *lines, const Run *run, size_t place) {
    const size_t position = run->positions[place];
    return (Entry){position, rank_of(lines, run->first + position * lines->axis.inner)};
}

static bool comes_before(Entry a, Entry b) {
    return a.rank > b.rank || (a.rank == b.rank && a.position < b.position);
}

static size_t count_ahead(const Lines *lines, const Run *rivals, Entry entry) {
    size_t ahead = 0;
    for (size_t end = rivals->size; ahead < end;) {
        const size_t middle = (ahead + end) / 2;
        if (comes_before(entry_at(lines, rivals, middle), entry))
            ahead = middle + 1;
        else
            end = middle;
    }
    return ahead;
}

// Places the elements of one run from `task` up to `end`, as merge_element() would, and returns the
// next task. Only the first needs a search: each of the others goes on from the one before it.
static size_t merge_stretch(const Lines *lines, size_t task, size_t end) {
    const size_t pitch = min_size(lines->width, lines->kept);
    const size_t next_pitch = min_size(2 * lines->width, lines->kept);
    const size_t line = task / merged_places(lines);
    const size_t number = task % merged_places(lines) / pitch;
    const size_t start = task - task % pitch;
    const Run run = run_of(lines, line, number);
    const Run rivals = run_of(lines, line, number ^ 1);
    uint64_t *merged = (uint64_t *)lines->result.data + line * lines->axis.length;
    size_t ahead = 0;
    for (size_t own = task - start; own < min_size(run.size, end - start); own++) {
        const Entry entry = entry_at(lines, &run, own);
        if (own == task - start) ahead = count_ahead(lines, &rivals, entry);
        while (ahead < rivals.size && comes_before(entry_at(lines, &rivals, ahead), entry)) ahead++;
        if (own + ahead >= next_pitch) break;
        merged[number / 2 * next_pitch + own + ahead] = entry.position;
    }
    return start + pitch;
}

static void merge_share(void *context, size_t share) {
    const ItemJob *job = context;
    const Lines lines = *(const Lines *)job->work;
    const size_t end = task_end(&job->split, share);
    for (size_t task = task_start(&job->split, share); task < end;)
        task = merge_stretch(&lines, task, end);
}

void cpu_lines(Lane *lane, const Lines *lines) {
    cpu_run_items(lane, lines->kind == LINES_MERGE ? merge_share : run_share, lines,
                  split_items(lines->count, lines->effort));
}
