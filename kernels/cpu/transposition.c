// Copies whose source runs along another dimension than their target, a tile at a time.
#include "kernels/cpu/cpu.h"
#include "kernels/math/element_formulas.h"

enum { TILE_ELEMENTS = 1024, SIDE = 32 };

// The target runs along the columns, and the source along the rows.
typedef struct {
    Elementwise tiles; // its positions are tiles
    size_t rows;
    size_t columns;
    size_t tile_rows;
    size_t tile_columns;
    size_t to_pitch;
    size_t from_pitch;
    size_t tiles_across;
    Axis tiles_down;
    Split split;
} Job;

// Inlined with a constant datatype. The longer side gets the inner loop.
SCALAR void copy_tile(const Job *job, Offsets at, size_t rows, size_t columns, Datatype datatype) {
    void *to = job->tiles.output.data;
    const void *from = job->tiles.inputs[0].data;
    const bool is_wide = columns >= rows;
    const size_t to_steps[] = {is_wide ? job->to_pitch : 1, is_wide ? 1 : job->to_pitch};
    const size_t from_steps[] = {is_wide ? 1 : job->from_pitch, is_wide ? job->from_pitch : 1};
    for (size_t i = 0; i < min_size(rows, columns); i++)
        for (size_t j = 0; j < max_size(rows, columns); j++)
            copy_element(to, at.output + i * to_steps[0] + j * to_steps[1], from,
                         at.inputs[0] + i * from_steps[0] + j * from_steps[1], datatype);
}

static void copy_tiles(void *context, size_t task) {
    const Job *job = context;
    for (size_t i = task_start(&job->split, task); i < task_end(&job->split, task); i++) {
        const Offsets at = offsets_of(&job->tiles, i);
        const size_t row = i / job->tiles_down.inner % job->tiles_down.length * job->tile_rows;
        const size_t column = i % job->tiles_across * job->tile_columns;
        const size_t rows = min_size(job->tile_rows, job->rows - row);
        const size_t columns = min_size(job->tile_columns, job->columns - column);
        switch (datatype_size(job->tiles.output.datatype)) {
        case 8: copy_tile(job, at, rows, columns, DATATYPE_UINT64); break;
        case 4: copy_tile(job, at, rows, columns, DATATYPE_UINT32); break;
        case 2: copy_tile(job, at, rows, columns, DATATYPE_UINT16); break;
        default: copy_tile(job, at, rows, columns, DATATYPE_UINT8);
        }
    }
}

static void count_in_tiles(Elementwise *work, int dimension, size_t length) {
    work->shape.dims[dimension] = divide_up(work->shape.dims[dimension], length);
    work->output.strides[dimension] *= length;
    work->inputs[0].strides[dimension] *= length;
}

bool cpu_transpose(Lane *lane, const Elementwise *work) {
    const int last = work->shape.rank - 1;
    const size_t *from = work->inputs[0].strides;
    int along = 0;
    while (along < last && from[along] != 1) along++;
    if (along >= last || from[last] <= 1 || work->output.strides[last] != 1) return false;
    Job job = {*work, work->shape.dims[along], work->shape.dims[last],
               .to_pitch = work->output.strides[along], .from_pitch = from[last]};
    job.tile_rows = min_size(job.rows, TILE_ELEMENTS / min_size(job.columns, SIDE));
    job.tile_columns = TILE_ELEMENTS / job.tile_rows;
    count_in_tiles(&job.tiles, along, job.tile_rows);
    count_in_tiles(&job.tiles, last, job.tile_columns);
    job.tiles_across = job.tiles.shape.dims[last];
    job.tiles_down = axis_of(&job.tiles.shape, along);
    job.split = split_items(shape_count(&job.tiles.shape),
                            job.tile_rows * min_size(job.tile_columns, job.columns));
    cpu_run(lane, copy_tiles, &job, &job.split);
    return true;
}
