// The copies behind permute, slice, concat and expand, which have several kernels on each device.
#include "kernels/ops/building.h"
#include "tests/unit/device.h"

#include <string.h>

static Shape random_shape(void) {
    static const size_t lengths[] = {1, 2, 3, 8, 16, 33, 40, 70, 1100};
    for (;;) {
        Shape shape = {1 + (int)(random_bits() % 4)};
        for (int i = 0; i < shape.rank; i++)
            shape.dims[i] = lengths[random_bits() % COUNT_OF(lengths)];
        if (shape_count(&shape) <= 50000) return shape;
    }
}

// Its dimensions lie in any order if it `shuffles`, and some have gaps. Returns the elements it
// spans.
static size_t lay_out(Operand *operand, const Shape *shape, bool shuffles) {
    int order[MAX_RANK] = {0};
    for (int i = 0; i < shape->rank; i++) {
        const int other = shuffles ? (int)(random_bits() % (unsigned)(i + 1)) : i;
        order[i] = order[other];
        order[other] = shape->rank - 1 - i;
    }
    size_t span = 1;
    for (int i = 0; i < shape->rank; i++) {
        if (random_bits() % 6 == 0) span *= 2;
        operand->strides[order[i]] = span;
        span *= shape->dims[order[i]];
    }
    return span;
}

static void check_copy(Datatype datatype) {
    const Shape shape = random_shape();
    const size_t size = datatype_size(datatype);
    Operand to = {.datatype = datatype};
    Operand from = to;
    const size_t to_count = lay_out(&to, &shape, false);
    const size_t from_count = lay_out(&from, &shape, random_bits() % 4 > 0);
    if (random_bits() % 8 == 0) from.strides[random_bits() % (unsigned)shape.rank] = 0;
    describe_case("%s %s", datatype_name(datatype), shape_text(&shape).text);
    char *source = host_array(from_count, size);
    char *wanted = host_array(to_count, size);
    for (size_t i = 0; i < from_count * size; i++) source[i] = (char)random_bits();
    const Tensor target = upload_bytes(datatype, shape_vector(to_count), wanted);
    to.data = target.data;
    from.data = upload_bytes(datatype, shape_vector(from_count), source).data;
    copy_strided(device.lane, &shape, to, from);
    assert_int_equal(finish_work(), NO_FAULT);
    for (size_t i = 0; i < shape_count(&shape); i++)
        memcpy(wanted + operand_offset(&to, &shape, i) * size,
               source + operand_offset(&from, &shape, i) * size, size);
    expect_same_bits("the target", &target, wanted);
    end_case();
}

TEST(a_copy_moves_each_element_and_nothing_else) {
    static const Datatype datatypes[] = {DATATYPE_UINT8, DATATYPE_INT16, DATATYPE_INT32,
                                         DATATYPE_INT64};
    for (size_t i = 0; i < (small_run() ? 40 : 400); i++) {
        device.misalignment = i % 5 == 0;
        check_copy(datatypes[i % COUNT_OF(datatypes)]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_moves_each_element_and_nothing_else)};
    return run_on_each_backend(tests, COUNT_OF(tests));
}
