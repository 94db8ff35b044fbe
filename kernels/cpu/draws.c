#include "kernels/cpu/items.h"
#include "kernels/math/draw_formulas.h"

ITEM_TASK(run_share, Draws, run_draw)

void cpu_draws(Lane *lane, const Draws *draws) {
    enum { EFFORT = 16 };
    cpu_run_items(lane, run_share, draws, split_items(tensor_count(&draws->result), EFFORT));
}
