// The graph, and the pass that gives it types.
#include "tests/unit/graphs.h"

#include <string.h>

static Graph graph;
static Graph typed;

static int clear(__attribute__((unused)) void **state) {
    graph_free(&graph);
    graph_free(&typed);
    return 0;
}

static Status specialize(InputSpec *inputs, ValueId kept, Symbols *symbols) {
    for (size_t i = 0; i < graph.input_count; i++) inputs[i].same_as = i;
    graph_free(&typed);
    return graph_specialize(&typed, &graph,
                            &(Specialization){inputs, graph.input_count, &kept, 1, symbols});
}

static void expect_type(ValueId id, Datatype datatype, const char *shape) {
    assert_int_equal(graph_type(&typed, id)->datatype, datatype);
    assert_string_equal(shape_text(&graph_type(&typed, id)->shape).text, shape);
}

TEST(a_node_keeps_its_own_copy_of_its_lists) {
    ValueId ports[] = {add_input(&graph, "x"), NO_VALUE};
    Attribute slope = {0, PARAMETER_REAL, .real = 0.5};
    assert_ok(graph_add_value(&graph, "y", &ports[1]));
    assert_ok(graph_add_node(
        &graph, &(Node){operator_find("leaky_relu"), NULL, &ports[0], 1, &ports[1], 1, &slope, 1}));
    ports[0] = ports[1] = NO_VALUE;
    slope.real = 2;
    assert_int_equal(graph.nodes[0].inputs[0], 0);
    assert_int_equal(graph.nodes[0].outputs[0], 1);
    assert_true(graph.nodes[0].attributes[0].real == 0.5);
}

TEST(a_pass_leaves_its_source_as_it_was) {
    const ValueId y = add_unary(&graph, "relu", add_input(&graph, "x"));
    assert_ok(specialize((InputSpec[]){{"x", FLOATS(2, 3)}}, y, NULL));
    expect_type(y, DATATYPE_FP32, "[2,3]");
    assert_ok(specialize((InputSpec[]){{"x", {DATATYPE_FP16}}}, y, NULL));
    expect_type(y, DATATYPE_FP16, "[]");
    assert_false(type_is_present(graph_type(&graph, y)));
}

TEST(an_untyped_input_follows_its_port_and_its_partner) {
    const ValueId x = add_input(&graph, "x");
    const ValueId index = add_input(&graph, "index");
    const ValueId bytes = add_input(&graph, "bytes");
    const ValueId y =
        add_binary(&graph, "add", add_binary(&graph, "index_select", x, index), bytes);
    InputSpec inputs[] = {{"x", {DATATYPE_FP64, {1, {9}}}},
                          {"index", {.shape = {1, {3}}}, NUMBERS_WHOLE},
                          {"bytes", {.shape = {1}}, .is_unshaped = true, .bytes = 24}};
    assert_ok(specialize(inputs, y, NULL));
    expect_type(index, DATATYPE_INT64, "[3]");
    expect_type(bytes, DATATYPE_FP64, "[3]");
    inputs[2].bytes = 20;
    assert_int_equal(specialize(inputs, y, NULL), STATUS_SHAPE_MISMATCH);
    assert_non_null(strstr(status_message(), "add: input \"bytes\""));
}

TEST(a_gradient_that_nobody_wants_is_not_computed) {
    const ValueId x = add_input(&graph, "x");
    const ValueId loss = add_binary(&graph, "mse_loss_grad", x, x);
    assert_ok(specialize((InputSpec[]){{"x", FLOATS(4)}}, loss, NULL));
    assert_int_equal(typed.nodes[0].outputs[1], NO_VALUE);
    assert_ok(specialize((InputSpec[]){{"x", FLOATS(4)}}, loss + 1, NULL));
    expect_type(loss + 1, DATATYPE_FP32, "[4]");
}

TEST(symbols_pass_through_shape_rules) {
    Symbols symbols = {0};
    const size_t rows = dim_new_symbol(&symbols);
    const ValueId x = add_input(&graph, "x");
    const ValueId images = add_reshape(&graph, x, "-1,197,768");
    const ValueId halves = add_unary(&graph, "glu", images);
    assert_ok(specialize((InputSpec[]){{"x", FLOATS(rows, 768)}}, halves, &symbols));
    expect_type(halves, DATATYPE_FP32, "[-1,197,384]");
    assert_true(dims_unify(&symbols, graph_type(&typed, halves)->shape.dims[0], 3));
    assert_int_equal(dim_resolve(&symbols, rows), 3 * 197);
    symbols_free(&symbols);
}

// An op whose shape rule computes with a dimension as if it were a number fails here.
TEST(no_shape_rule_makes_a_length_of_a_symbol) {
    size_t accepted = 0;
    for (size_t i = 0; i < op_count(); i++) {
        for (int rank = 1; rank <= 2; rank++) {
            Symbols symbols = {0};
            Call call = op_call(op_at(i), NULL);
            call.symbols = &symbols;
            for (const Port *port = call.op->inputs; port->name; port++) {
                Tensor *input = &call.inputs[port - call.op->inputs];
                input->datatype = port->kind == PORT_INDEX ? DATATYPE_INT64 : DATATYPE_FP32;
                for (int d = 0; d < (port->rank > 0 ? port->rank : rank); d++)
                    assert_ok(shape_append_dim(&input->shape, dim_new_symbol(&symbols)));
            }
            const bool is_accepted = op_infer(&call) == STATUS_OK;
            for (int d = 0; is_accepted && d < call.outputs[0].shape.rank; d++) {
                const size_t dim = call.outputs[0].shape.dims[d];
                assert_true(dim <= 1024 ||
                            (dims_unify(&symbols, dim, 6) && dim_resolve(&symbols, dim) == 6));
            }
            accepted += is_accepted;
            symbols_free(&symbols);
        }
    }
    assert_true(accepted > op_count());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_node_keeps_its_own_copy_of_its_lists, clear),
        cmocka_unit_test_teardown(a_pass_leaves_its_source_as_it_was, clear),
        cmocka_unit_test_teardown(an_untyped_input_follows_its_port_and_its_partner, clear),
        cmocka_unit_test_teardown(a_gradient_that_nobody_wants_is_not_computed, clear),
        cmocka_unit_test_teardown(symbols_pass_through_shape_rules, clear),
        cmocka_unit_test(no_shape_rule_makes_a_length_of_a_symbol),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
