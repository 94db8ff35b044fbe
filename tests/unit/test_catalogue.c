// Every op of the table, forward and backward, against its vectors from PyTorch in float64.
#include "tests/unit/call.h"
#include "tests/unit/graphs.h"
#include "tests/unit/vector_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Enough for the packed loops of every back end.
enum { TILED_ELEMENTS = 4200 };

// One way to run a case.
typedef struct {
    const VectorCase *given;
    Datatype datatype;
    size_t tiles;
} Run;

// Vectors shaped as the first input repeat.
static bool repeats(const Run *run, const Vector *vector) {
    return run->tiles > 1 && shape_equal(&vector->shape, &run->given->inputs.at[0].shape);
}

static Shape tiled_shape(const Run *run, const Vector *vector) {
    return repeats(run, vector) ? shape_vector(run->tiles * vector->shape.dims[0]) : vector->shape;
}

static Tensor upload_input(const Run *run, const char *name) {
    const Vector *input = find_vector(&run->given->inputs, name);
    if (!input) return (Tensor){0};
    const Shape shape = tiled_shape(run, input);
    const size_t period = shape_count(&input->shape);
    const size_t count = shape_count(&shape);
    double *values = host_array(count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = input->elements[i % period].value;
    return upload(input->datatype == DATATYPE_NONE ? run->datatype : input->datatype, shape,
                  values);
}

static void expect_result(const Run *run, const char *name, const Tensor *result) {
    const Vector *expected = find_vector(&run->given->expected, name);
    if (!expected) {
        report_mismatch("the case \"%s\" does not say what \"%s\" should be", run->given->title,
                        name);
        return;
    }
    const Shape shape = tiled_shape(run, expected);
    assert_string_equal(shape_text(&result->shape).text, shape_text(&shape).text);
    const size_t period = shape_count(&expected->shape);
    const size_t count = shape_count(&shape);
    const double times = repeats(run, expected) ? 1 : (double)run->tiles;
    const double *got = download(result);
    Wanted *wanted = wanted_array(count);
    for (size_t i = 0; i < count; i++) {
        const Wanted element = expected->elements[i % period];
        wanted[i] = isnan(element.scale) ? wanted_value(got[i])
                                         : (Wanted){element.value * times, element.scale * times};
        if (datatype_is_integer(result->datatype)) wanted[i].scale = 0;
    }
    char label[128];
    snprintf(label, sizeof label, "case \"%s\": %s", run->given->title, name);
    expect_close(label, result, wanted);
}

static void set_parameters(Call *call, const VectorCase *given) {
    for (size_t i = 0; i < given->parameter_count; i++) {
        set_parameter_text(call, given->parameters[i].name, given->parameters[i].value);
    }
}

static void check_call(const Run *run, Call call) {
    const Op *op = call.op;
    set_parameters(&call, run->given);
    for (int i = 0; op->inputs[i].name; i++) {
        call.inputs[i] = upload_input(run, op->inputs[i].name);
        // Also the gradients that only `minimize` asks for.
        if (datatype_is_float(call.inputs[i].datatype)) call.wanted |= 1U << i;
    }
    for (int i = 0; call.backward && op->outputs[i].name; i++)
        call.upstream[i] = upload_input(run, op->outputs[i].gradient);
    const bool has_kernel = call.backward ? op->backward : op->forward;
    (has_kernel ? run_call : run_call_as_graph)(&call);
    for (int i = 0; (!call.backward || op->is_loss) && op->outputs[i].name; i++)
        expect_result(run, op->outputs[i].name, &call.outputs[i]);
    for (int i = 0; op->inputs[i].name; i++) {
        char name[64];
        snprintf(name, sizeof name, "grad_%s", op->inputs[i].name);
        if (tensor_is_present(&call.gradients[i])) expect_result(run, name, &call.gradients[i]);
    }
    end_case();
}

static void check_run(const Op *op, Run run) {
    check_call(&run, forward_call(op->name));
    const bool has_upstream = find_vector(&run.given->inputs, op->outputs[0].gradient);
    if (op->is_loss || has_upstream) check_call(&run, backward_call(op->name));
}

static void check_case(const Op *op, const VectorCase *given, Datatype datatype) {
    const bool is_random = strcmp(given->title, "random") == 0;
    if (!given->tiles || !small_run()) check_run(op, (Run){given, datatype, 1});
    if (!given->tiles || (small_run() && !is_random)) return;
    const size_t tiles = TILED_ELEMENTS / shape_count(&given->inputs.at[0].shape) | 1;
    for (size_t offset = 0; offset <= is_random; offset++) {
        device.misalignment = offset;
        check_run(op, (Run){given, datatype, tiles});
    }
    device.misalignment = 0;
}

static void matches_its_reference(void **state) {
    const Op *op = *state;
    char *file = read_vector_file(op->name);
    if (!file) fail_test("%s has no reference: see docs/extending.md", op->name);
    size_t runs[FLOAT_TYPE_COUNT] = {0};
    VectorCase given;
    for (char *text = file; next_vector_case(&text, &given); free_vector_case(&given)) {
        for (size_t i = 0; i < FLOAT_TYPE_COUNT; i++) {
            if (!given.has_type[float_types[i]]) continue;
            check_case(op, &given, float_types[i]);
            runs[i]++;
        }
    }
    free(file);
    for (size_t i = 0; i < FLOAT_TYPE_COUNT; i++) assert_true(runs[i] > 0);
}

int main(void) {
    struct CMUnitTest tests[op_count()];
    for (size_t i = 0; i < op_count(); i++)
        tests[i] = (struct CMUnitTest){op_at(i)->name, matches_its_reference, NULL, NULL,
                                       (void *)op_at(i)};
    return run_on_each_backend(tests, op_count());
}
