#include "kernels/cpu/items.h"
#include "kernels/math/task_formulas.h"

ITEM_TASK(run_share, Tasks, run_task)

void cpu_tasks(Lane *lane, const Tasks *tasks) {
    cpu_run_items(lane, run_share, tasks, split_items(tasks->count, tasks->effort));
}
