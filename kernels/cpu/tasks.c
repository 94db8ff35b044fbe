#include "kernels/cpu/items.h"
#include "kernels/math/task_formulas.h"

ITEM_TASK(run_share, Tasks, run_task)

void cpu_tasks(Lane *lane, const Tasks *tasks) {
    if (tasks_widen_or_narrow(tasks)) {
        CPU_PASS(ConvertLoop, cpu_convert, lane, DATATYPE_FP32)(lane, tasks);
        return;
    }
    cpu_run_items(lane, run_share, tasks, split_items(tasks->count, tasks->effort));
}
