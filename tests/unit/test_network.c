// What becomes of an ONNX file: which are refused, and which nodes the rest give. The ops' results
// are held against ONNX's in tests/interop/test_onnx_nodes.py.
#include "daemon/graph/constants.h"
#include "daemon/onnx/network.h"
#include "tests/api/onnx_writer.h"
#include "tests/unit/device.h"
#include "tests/unit/graphs.h"

#include <stdio.h>

enum { MOST_PORTS = 8 };

// The network must not need the file, which is freed.
static Status create(Text *graph, int64_t opset, Network **network) {
    Text bytes = model_file(graph, opset);
    OnnxFile *file = NULL;
    assert_ok(onnx_read(&(OnnxSource){{bytes.data, bytes.size}}, (Meter){0}, &file));
    const Status status = network_create(file, PRECISION_FP16, network);
    onnx_free(file);
    text_free(&bytes);
    return status;
}

static void assert_refused(Text *graph, int64_t opset, Status status, const char *words) {
    Network *network = NULL;
    assert_int_equal(create(graph, opset, &network), status);
    assert_null(network);
    if (!strstr(status_message(), words)) fail_test("%s", status_message());
}

// With the input x and the output y.
static Text floats_graph(const char *x, const char *y) {
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, x);
    graph_output(&graph, "y", DATATYPE_FP32, y);
    return graph;
}

static void add_integers(Text *graph, const char *name, const char *dims, const int64_t *data) {
    graph_initializer(graph, name, DATATYPE_INT64, dims, data);
}

// A graph of the network's one node.
typedef struct {
    Network *network;
    Graph source;
    InputSpec inputs[MOST_PORTS];
    ValueId outputs[MOST_PORTS];
    Graph graph;
} Use;

// `dims` are those of the first input. Only the first output is wanted.
static void begin_use(Use *use, Text *graph, const char *dims) {
    *use = (Use){0};
    assert_ok(create(graph, 20, &use->network));
    const Network *network = use->network;
    ValueId inputs[MOST_PORTS];
    const size_t count = network->input_count + network->tensor_count;
    for (size_t i = 0; i < count; i++) {
        inputs[i] = add_input(&use->source, "input");
        const ValueType *type = i < network->input_count
                                    ? &network->inputs[i].type
                                    : &network->tensors[i - network->input_count].type;
        use->inputs[i] = (InputSpec){"input", *type, .same_as = i};
    }
    assert_ok(shape_parse(dims, &use->inputs[0].type.shape));
    for (size_t i = 0; i < MOST_PORTS; i++) use->outputs[i] = NO_VALUE;
    assert_ok(graph_add_value(&use->source, "y", use->outputs));
    assert_ok(graph_add_node(&use->source, &(Node){network->op, NULL, inputs, count, use->outputs,
                                                   network->output_count}));
}

static Status specialize(Use *use) {
    graph_free(&use->graph);
    return graph_specialize(
        &use->graph, &use->source,
        &(Specialization){use->inputs, use->source.input_count, use->outputs, 1});
}

static void end_use(Use *use) {
    graph_free(&use->graph);
    graph_free(&use->source);
    network_release(use->network);
}

TEST(one_sentence_lists_every_obstacle_once) {
    Text graph = floats_graph("2,2", "2,2");
    graph_input(&graph, "lengths", DATATYPE_INT64, "2");
    graph_node(&graph, "Det", "x", "a", "");
    graph_node(&graph, "Det", "x", "b", "");
    graph_node(&graph, "com.example.Relu", "x", "c", "");
    graph_node(&graph, "Relu", "x", "d", "slope=1");
    graph_node(&graph, "Gelu", "x", "e", "approximate=quick");
    graph_node(&graph, "Cast", "x", "f", "to=8");
    graph_node(&graph, "Concat", "x,x", "g", "");
    graph_node(&graph, "Add", "x", "h", "");
    graph_node(&graph, "Flatten", "x", "i", "axis=9");
    graph_node(&graph, "Abs", "lengths", "sizes", "");
    graph_node(&graph, "Reshape", "x,sizes", "y", "");
    assert_refused(
        &graph, 20, STATUS_UNSUPPORTED,
        ": the op Det; the op com.example.Relu; Relu with the attribute slope; Gelu with "
        "approximate \"quick\"; the type string; Concat without axis; Add with 1 inputs; "
        "Flatten with axis 9; Reshape whose input 1 is not constant, but depends on the "
        "data of \"lengths\"");
}

TEST(an_opset_is_refused_where_an_op_means_something_else) {
    Text graph = floats_graph("2", "2");
    graph_node(&graph, "Clip", "x", "y", "");
    assert_refused(&graph, 10, STATUS_UNSUPPORTED, "Clip before opset 11");
    graph = floats_graph("2", "2");
    graph_node(&graph, "Relu", "x", "y", "");
    assert_refused(&graph, 1000, STATUS_UNSUPPORTED, "opset 1000");
}

TEST(a_malformed_graph_is_refused) {
    static const struct {
        const char *nodes[2][2];
        const char *words;
    } cases[] = {{{{"y", "a"}, {"a", "y"}}, "a cycle"},
                 {{{"x", "y"}, {"x", "y"}}, "two values named \"y\""},
                 {{{"x", "x"}, {"x", "y"}}, "two values named \"x\""},
                 {{{"x", "a"}, {"b", "y"}}, "reads \"b\""},
                 {{{"x", "a"}, {"a", "b"}}, "its output \"y\""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Text graph = floats_graph("2", "2");
        for (size_t k = 0; k < 2; k++)
            graph_node(&graph, "Relu", cases[i].nodes[k][0], cases[i].nodes[k][1], "");
        assert_refused(&graph, 20, STATUS_BAD_DATA, cases[i].words);
    }
}

TEST(the_trial_refuses_what_no_lengths_can_mend) {
    Text graph = floats_graph("batch,3", "batch,3");
    graph_node(&graph, "Softmax", "x", "y", "axis=2");
    assert_refused(&graph, 20, STATUS_UNSUPPORTED, "node \"y\" (Softmax): there is no axis 2");
    graph = floats_graph("2,3", "2,3");
    graph_node(&graph, "MatMul", "x,x", "y", "");
    assert_refused(&graph, 20, STATUS_UNSUPPORTED, "(MatMul)");
    graph = floats_graph("batch", "batch");
    graph_node(&graph, "IsNaN", "x", "y", "");
    assert_refused(&graph, 20, STATUS_UNSUPPORTED, "is BOOL, and is declared as FP32");
}

TEST(a_clash_with_the_sample_lengths_passes) {
    Text graph = floats_graph("length", "rows,5");
    add_integers(&graph, "shape", "2", (int64_t[]){-1, 5});
    graph_node(&graph, "Reshape", "x,shape", "y", "");
    Use use;
    begin_use(&use, &graph, "15");
    assert_ok(specialize(&use));
    assert_string_equal(shape_text(&graph_type(&use.graph, use.outputs[0])->shape).text, "[3,5]");
    use.inputs[0].type.shape.dims[0] = 16;
    assert_int_equal(specialize(&use), STATUS_SHAPE_MISMATCH);
    assert_string_equal(
        status_message(),
        "given \"x\" [16]: node \"y\" (Reshape): the shape [16] cannot become [-1,5]");
    use.inputs[0].type.datatype = DATATYPE_FP64;
    assert_int_equal(specialize(&use), STATUS_BAD_DATATYPE);
    assert_string_equal(status_message(), "input \"x\" is FP64, and the model takes FP32");
    end_use(&use);
}

TEST(initializers_are_weights_unless_they_cannot_be_trained) {
    static const float floats[100] = {1, 1, 1, 1};
    static const int64_t integers[100] = {0};
    Text graph = floats_graph("batch,100,1,1", NULL);
    graph_initializer(&graph, "scalar", DATATYPE_FP32, "", floats);
    graph_initializer(&graph, "factor", DATATYPE_FP32, "1", floats);
    graph_initializer(&graph, "scales", DATATYPE_FP32, "4", floats);
    graph_initializer(&graph, "statistic", DATATYPE_FP32, "100", floats);
    add_integers(&graph, "index", "100", integers);
    graph_initializer(&graph, "weight", DATATYPE_FP32, "100", floats);
    graph_initializer(&graph, "bias", DATATYPE_FP32, "1", floats);
    graph_node(&graph, "BatchNormalization", "x,weight,weight,statistic,statistic", "a", "");
    graph_node(&graph, "Resize", "a,,scales", "b", "");
    graph_node(&graph, "Gather", "b,index", "c", "axis=1");
    graph_node(&graph, "Sum", "c,scalar,bias", "d", "");
    graph_node(&graph, "Mul", "d,factor", "y", "");
    Network *network = NULL;
    assert_ok(create(&graph, 20, &network));
    const char *const names[] = {"weight", "bias", "statistic", "index"};
    assert_int_equal(network->tensor_count, COUNT_OF(names));
    assert_int_equal(network->weight_count, 2);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_string_equal(network->tensors[i].name, names[i]);
        assert_int_equal(network->tensors[i].constant == NULL, i < 2);
    }
    assert_int_equal(network->tensors[1].initializer, 6);
    assert_string_equal(shape_text(&network->outputs[0].type.shape).text, "[-1,-1,-1,-1]");
    network_release(network);
}

TEST(what_follows_from_shapes_is_worked_out_on_the_host) {
    Text graph = floats_graph("batch,width", "batch,width");
    graph_output(&graph, "unwanted", DATATYPE_FP32, "batch,width");
    add_integers(&graph, "last", "", (int64_t[]){-1});
    graph_node(&graph, "Div", "x,root", "y", ""); // before the nodes that it reads
    graph_node(&graph, "Shape", "x", "shape", "");
    graph_node(&graph, "Gather", "shape,last", "width", "");
    graph_node(&graph, "Cast", "width", "real", "to=1");
    graph_node(&graph, "Sqrt", "real", "root", "");
    graph_node(&graph, "Exp", "y", "unwanted", "");
    Use use;
    begin_use(&use, &graph, "3,49");
    assert_ok(specialize(&use));
    const Node *node = use.graph.nodes;
    double root = 0;
    assert_true(use.graph.node_count == 2 && node_is(node, "div") && node_is(node + 1, "view"));
    assert_true(literal_number(&use.graph, node->inputs[1], &root) && root == 7);
    assert_string_equal(node->origin, "node \"y\" (Div)");
    assert_int_equal(node->precision, PRECISION_FP16);
    end_use(&use);
}

TEST(a_range_stays_on_the_device_and_a_gather_by_it_is_a_view) {
    for (size_t length = 1; length <= 3; length += 2) {
        Text graph = floats_graph("length", "length");
        add_integers(&graph, "zero", "", (int64_t[]){0});
        add_integers(&graph, "one", "", (int64_t[]){1});
        graph_node(&graph, "Size", "x", "length", "");
        graph_node(&graph, "Range", "zero,length,one", "all", "");
        graph_node(&graph, "Gather", "x,all", "same", "");
        graph_node(&graph, "Cast", "all", "ramp", "to=1");
        graph_node(&graph, "Add", "same,ramp", "y", "");
        Use use;
        begin_use(&use, &graph, length == 1 ? "1" : "3");
        assert_ok(specialize(&use));
        assert_int_equal(count_nodes(&use.graph, "arange"), 1);
        assert_int_equal(use.graph.node_count - count_nodes(&use.graph, "view"), 3);
        end_use(&use);
    }
}

TEST(with_symbols_the_node_has_its_declared_types_and_gradients) {
    Text graph = floats_graph("batch,2", "batch,1");
    graph_initializer(&graph, "w", DATATYPE_FP32, "2,1", (float[]){1, 2});
    graph_node(&graph, "MatMul", "x,w", "y", "");
    Use use;
    begin_use(&use, &graph, "1,2");
    Symbols symbols = {0};
    const size_t batch = use.inputs[0].type.shape.dims[0] = dim_new_symbol(&symbols);
    use.inputs[1].is_trained = true;
    const ValueId loss = add_unary(&use.source, "mean", use.outputs[0]);
    const PlanRequest request = {
        &use.source, 1, use.inputs, 2, &(Output){loss}, 1, &(Objective){loss, "minimize", "opt"}, 1,
        &symbols};
    Plan *plan = NULL;
    assert_ok(plan_create(&request, device.backend, &plan));
    assert_int_equal(count_nodes(&plan->graph, "model"), 1);
    assert_int_equal(graph_type(&plan->graph, use.outputs[0])->shape.dims[0], batch);
    assert_string_equal(shape_text(&plan_output_type(plan, 1)->shape).text, "[2,1]");
    plan_destroy(plan);
    symbols_free(&symbols);
    end_use(&use);
}

// Its nodes come last first, and all of them are run on the host.
TEST(a_long_chain_needs_no_stack) {
    enum { LENGTH = 50000 };
    Text graph = floats_graph("6", "2,3");
    add_integers(&graph, "0", "2", (int64_t[]){2, 3});
    graph_node(&graph, "Reshape", "x,50000", "y", "");
    for (int i = LENGTH; i > 0; i--) {
        char names[2][16];
        for (int k = 0; k < 2; k++) snprintf(names[k], sizeof names[k], "%d", i - k);
        graph_node(&graph, "Neg", names[1], names[0], "");
    }
    Network *network = NULL;
    assert_ok(create(&graph, 20, &network));
    network_release(network);
}

TEST(work_on_the_host_is_bounded) {
    static const struct {
        int64_t count;
        const char *words;
    } cases[] = {{1 << 20, "16 MiB worked out on the host"},
                 {(int64_t)1 << 40, "follows from over"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Text graph = floats_graph("1", NULL);
        add_integers(&graph, "count", "1", &cases[i].count);
        graph_node(&graph, "ConstantOfShape", "count", "0", "");
        for (int k = 0; k < 20; k++) {
            char names[2][16];
            for (int n = 0; n < 2; n++) snprintf(names[n], sizeof names[n], "%d", k + n);
            graph_node(&graph, "Neg", names[0], names[1], "");
        }
        graph_node(&graph, "ReduceMax", "20", "shape", "");
        graph_node(&graph, "Expand", "x,shape", "y", "");
        assert_refused(&graph, 20, STATUS_UNSUPPORTED, cases[i].words);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_sentence_lists_every_obstacle_once),
        cmocka_unit_test(an_opset_is_refused_where_an_op_means_something_else),
        cmocka_unit_test(a_malformed_graph_is_refused),
        cmocka_unit_test(the_trial_refuses_what_no_lengths_can_mend),
        cmocka_unit_test(a_clash_with_the_sample_lengths_passes),
        cmocka_unit_test(initializers_are_weights_unless_they_cannot_be_trained),
        cmocka_unit_test(what_follows_from_shapes_is_worked_out_on_the_host),
        cmocka_unit_test(a_range_stays_on_the_device_and_a_gather_by_it_is_a_view),
        cmocka_unit_test(with_symbols_the_node_has_its_declared_types_and_gradients),
        cmocka_unit_test(a_long_chain_needs_no_stack),
        cmocka_unit_test(work_on_the_host_is_bounded),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}
