#include "kernels/cpu/items.h"
#include "kernels/math/line_formulas.h"

ITEM_TASK(run_share, Lines, run_line_task)

void cpu_lines(Lane *lane, const Lines *lines) {
    cpu_run_items(lane, run_share, lines, split_items(lines->count, lines->effort));
}
