#include "kernels/symbols.h"
#include "tests/testing.h"

static Symbols symbols;

static int clear(__attribute__((unused)) void **state) {
    symbols_free(&symbols);
    return 0;
}

TEST(a_length_that_is_learnt_reaches_all_that_follows_from_it) {
    const size_t n = dim_new_symbol(&symbols);
    const size_t m = dim_new_symbol(&symbols);
    size_t rows = 0;
    assert_true(dim_divide(&symbols, dims_multiply(&symbols, n, 768), (size_t)197 * 768, &rows));
    assert_true(dims_unify(&symbols, rows, m));
    assert_false(dim_is_known(dim_resolve(&symbols, m)));
    assert_true(dims_unify(&symbols, m, 2));
    assert_int_equal(dim_resolve(&symbols, n), 394);
    assert_int_equal(dim_resolve(&symbols, rows), 2);
    assert_false(dims_unify(&symbols, n, 393));
}

TEST(a_power_has_a_whole_root_or_none) {
    const size_t n = dim_new_symbol(&symbols);
    const size_t cube = dims_multiply(&symbols, n, dims_multiply(&symbols, n, n));
    assert_false(dims_unify(&symbols, cube, 49));
    assert_true(dims_unify(&symbols, 250, dims_multiply(&symbols, cube, 2)));
    assert_int_equal(dim_resolve(&symbols, n), 5);
}

TEST(what_cannot_be_equal_is_refused) {
    const size_t n = dim_new_symbol(&symbols);
    assert_false(
        dims_unify(&symbols, dims_multiply(&symbols, n, 2), dims_multiply(&symbols, n, 3)));
    assert_false(dims_unify(&symbols, dims_multiply(&symbols, n, 2), 7));
    assert_false(dim_is_known(dim_resolve(&symbols, n)));
}

TEST(a_fraction_that_shows_only_later_is_noticed) {
    const size_t n = dim_new_symbol(&symbols);
    const size_t m = dim_new_symbol(&symbols);
    assert_true(dims_unify(&symbols, n, dims_multiply(&symbols, m, 2)));
    assert_true(dims_unify(&symbols, n, 3));
    dim_resolve(&symbols, m);
    assert_true(symbols.has_fraction);
}

TEST(what_cannot_be_decided_passes) {
    const size_t n = dim_new_symbol(&symbols);
    const size_t m = dim_new_symbol(&symbols);
    assert_true(dims_unify(
        &symbols,
        dims_multiply(&symbols, dims_multiply(&symbols, n, n), dims_multiply(&symbols, m, m)), 49));
    assert_true(dims_unify(&symbols, dims_multiply(&symbols, n, m), 0));
    assert_false(dim_is_known(dim_resolve(&symbols, n)));
    assert_int_equal(dims_multiply(&symbols, n, 0), 0);
    size_t huge = n;
    for (int i = 0; i < 100; i++) huge = dims_multiply(&symbols, huge, MAX_ELEMENTS);
    assert_true(dims_unify(&symbols, huge, 5));
}

TEST(a_long_chain_of_equalities_resolves) {
    enum { COUNT = 8192 };
    size_t dims[COUNT];
    for (size_t i = 0; i < COUNT; i++) dims[i] = dim_new_symbol(&symbols);
    for (size_t i = COUNT - 1; i > 0; i--) assert_true(dims_unify(&symbols, dims[i], dims[i - 1]));
    assert_true(dims_unify(&symbols, dims[COUNT - 1], 11));
    for (size_t i = 0; i < COUNT; i++) assert_int_equal(dim_resolve(&symbols, dims[i]), 11);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_length_that_is_learnt_reaches_all_that_follows_from_it, clear),
        cmocka_unit_test_teardown(what_cannot_be_equal_is_refused, clear),
        cmocka_unit_test_teardown(a_fraction_that_shows_only_later_is_noticed, clear),
        cmocka_unit_test_teardown(a_power_has_a_whole_root_or_none, clear),
        cmocka_unit_test_teardown(what_cannot_be_decided_passes, clear),
        cmocka_unit_test_teardown(a_long_chain_of_equalities_resolves, clear),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
