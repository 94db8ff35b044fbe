// Which graphs' calls can be joined, and which padded.
#include "daemon/import/infer_request.h"
#include "daemon/onnx/network_survey.h"
#include "tests/api/onnx_writer.h"
#include "tests/api/steps.h"
#include "tests/testing.h"

#include <math.h>
#include <string.h>

// A program's inputs are x [rows, length, 4], mask and ids [rows, length], and table [40, 4]. Its
// output is y.
static const ValueType *declared_type(const char *name) {
    static const ValueType x = {DATATYPE_FP32, {3, {FREE_DIMENSION, FREE_DIMENSION, 4}}};
    static const ValueType tokens = {DATATYPE_INT64, {2, {FREE_DIMENSION, FREE_DIMENSION}}};
    static const ValueType table = {DATATYPE_FP32, {2, {40, 4}}};
    if (strcmp(name, "table") == 0) return &table;
    return strcmp(name, "x") == 0 ? &x : &tokens;
}

// What was found, as "rows: OBSTACLE", "equal: OBSTACLE" or "padded to LONGEST", with "mask>=1" or
// "mask=1" for each opening.
static void describe(Text *text, const JoinSurvey *survey, const char *const *names, size_t count) {
    if (survey->longest == 0)
        text_printf(text, "%s: %s", survey->joins_rows ? "equal" : "rows", survey->obstacle);
    else
        text_printf(text, "padded%s", survey->longest < MAX_PADDED_LENGTH ? " to " : "");
    if (survey->longest > 0 && survey->longest < MAX_PADDED_LENGTH)
        text_printf(text, "%zu", survey->longest);
    for (size_t i = 0; i < count; i++)
        if (survey->inputs[i].opening != OPENING_ANY)
            text_printf(text, " %s%s1", names[i],
                        survey->inputs[i].opening == OPENING_ONE ? "=" : ">=");
}

static void describe_guards(Text *text, Subject subject, JoinedInput *joined,
                            const JoinSurvey *survey) {
    Opening openings[4];
    for (size_t i = 0; i < subject.joined_count; i++) {
        joined[i].length_axis = survey->inputs[i].length_axis;
        openings[i] = survey->inputs[i].opening;
    }
    JoinProof *proof = NULL;
    assert_ok(join_proof_create(&subject, openings, &proof));
    assert_ok(outcome_report(&proof->verdict));
    for (size_t i = 0; i < proof->padding.guard_count; i++) {
        const Guard *guard = &proof->padding.guards[i];
        text_printf(text, "; %s", proof->outline.graph.values[guard->value].name);
        if (isfinite(guard->limit)) text_printf(text, " within %.2g", guard->limit);
    }
    static const Sizes sizes[] = {{1, 1}, {1, 2}, {1, 4}, {4, 4}, {13, 7}, {256, 40}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (!join_proof_covers(proof, sizes[i]))
            text_printf(text, "; not %zu by %zu", sizes[i].rows, sizes[i].length);
    join_proof_destroy(proof);
}

// A refusal need only begin as expected.
static void compare(Text *found, const char *expected, const char *source) {
    const bool is_refusal = strncmp(expected, "padded", strlen("padded")) != 0;
    if (is_refusal ? strncmp(found->data, expected, strlen(expected)) != 0
                   : strcmp(found->data, expected) != 0)
        fail_test("%s\nexpected %s\nfound    %s", source, expected, found->data);
    text_free(found);
}

static void expect_of_graph(const Graph *graph, ValueId output, const char *expected,
                            const char *source) {
    InputSpec specs[4];
    JoinedInput joined[4];
    const char *names[4];
    Subject subject = {graph, specs, graph->input_count, joined, .outputs = {&output, 1}};
    for (size_t i = 0; i < graph->input_count; i++) {
        const char *name = graph->values[graph->inputs[i]].name;
        specs[i] = (InputSpec){name, *declared_type(name), .same_as = i};
        if (strcmp(name, "table") == 0) continue;
        names[subject.joined_count] = name;
        joined[subject.joined_count++] = (JoinedInput){i};
    }
    JoinSurvey *survey = NULL;
    assert_ok(survey_take(&subject, &survey));
    Text found = {0};
    describe(&found, survey, names, subject.joined_count);
    if (survey->longest > 0) describe_guards(&found, subject, joined, survey);
    free(survey);
    compare(&found, expected, source);
}

static void expect_of_steps(const char *steps, const char *expected) {
    Text text = {0};
    text_printf(&text, "{'steps':[%s]}", steps);
    for (char *at = text.data; *at; at++)
        if (*at == '\'') *at = '"';
    Function *function = NULL;
    size_t output = 0;
    assert_ok(definition_import((JsonSpan){text.data, text.data + text.size}, (Meter){0},
                                (NetworkFinder){0}, &function));
    assert_true(names_get(&function->outputs, "y", &output));
    expect_of_graph(&function->graph, (ValueId)output, expected, steps);
    function_destroy(function);
    text_free(&text);
}

#define OF(op, x, y, parameters) OP_WITH(op, "'x':'" x "'", "'y':'" y "'", parameters)
#define BY(op, a, number, y) OP(op, "'a':'" a "','b':" number, "'y':'" y "'")
#define WHERE(condition, a, b, y)                                                                  \
    OP("where", "'condition':'" condition "','a':" a ",'b':" b, "'y':'" y "'")
// Each ends in a comma. `h` is not zero in the padding, and `m` and `keys` are the mask as
// [rows, length, 1] and [rows, 1, length].
#define H BY("add", "x", "1", "h") ","
#define M OF("unsqueeze", "mask", "m", "'dim':2") ","
#define KEYS OF("unsqueeze", "mask", "keys", "'dim':1") ","
#define SCORES H OP_WITH("matmul", "'a':'h','b':'h'", "'y':'s'", "'transpose_b':true") ","
#define ADDED(number)                                                                              \
    SCORES KEYS BY("sub", "keys", "1", "k") "," BY("mul", "k", number,                             \
                                                   "k") "," BINARY("add", "s", "k", "s") ","
#define WEIGHED UNARY("softmax", "s", "p") "," BINARY("matmul", "p", "h", "y")
#define ATTEND(ports, parameters)                                                                  \
    OP_WITH("attention", "'query':'h','key':'h','value':'h'" ports, "'y':'y'", parameters)

TEST(what_stays_along_the_length_is_padded) {
    expect_of_steps(H UNARY("softmax", "h", "y"), "padded");
    expect_of_steps(H OF("cumsum", "h", "y", "'dim':1"), "padded");
    expect_of_steps(SCORES UNARY("tanh", "s", "y"), "padded");
    expect_of_steps(OP("embedding", "'x':'ids','weight':'table'", "'y':'y'"), "padded");
    expect_of_steps(H OF("slice", "h", "y", "'dim':1,'end':1"), "padded");
    expect_of_steps(H OP_WITH("index_select", "'x':'h','index':0", "'y':'y'", "'dim':1"), "padded");
    expect_of_steps(H OF("slice", "h", "y", "'dim':1,'start':1,'end':3"),
                    "padded; not 1 by 1; not 1 by 2");
}

TEST(sums_need_zeros) {
    expect_of_steps(OF("sum", "x", "y", "'dim':1"), "padded");
    expect_of_steps(UNARY("tanh", "x", "t") "," OF("sum", "t", "y", "'dim':[1,2]"), "padded");
    expect_of_steps(H M BINARY("mul", "h", "m", "t") "," OF("sum", "t", "y", "'dim':1"), "padded");
    expect_of_steps(H M WHERE("m", "'h'", "0", "t") "," OF("sum", "t", "y", "'dim':1"), "padded");
    expect_of_steps(
        H KEYS OF("cast", "keys", "k", "'datatype':'FP32'") "," BINARY("matmul", "k", "h", "y"),
        "padded");
    expect_of_steps(H OF("sum", "h", "y", "'dim':1"),
                    "equal: step 1 (sum): it works across the length of \"h\", and no mask");
    expect_of_steps(H M WHERE("m", "0", "'h'", "t") "," OF("sum", "t", "y", "'dim':1"), "equal");
    expect_of_steps(OF("mean", "x", "y", "'dim':1"), "equal: step 0 (mean)");
}

#define EMBEDDED OP("embedding", "'x':'ids','weight':'table'", "'y':'h'") "," M
#define POOLED BINARY("mul", "h", "m", "t") "," OF("sum", "t", "total", "'dim':1") ","

TEST(zero_times_what_a_weight_gives_is_guarded) {
    expect_of_steps(EMBEDDED POOLED UNARY("relu", "total", "y"), "padded; y");
    expect_of_steps(EMBEDDED POOLED UNARY("argmax", "total", "y"), "padded; total");
    expect_of_steps(EMBEDDED POOLED WHERE("total", "1.5", "2.5", "y"), "padded; total");
    expect_of_steps(EMBEDDED WHERE("m", "'h'", "0", "t") "," OF("sum", "t", "y", "'dim':1"),
                    "padded");
}

TEST(zero_times_what_is_surely_not_finite_is_refused) {
    expect_of_steps(M UNARY("log", "x", "h") "," POOLED UNARY("neg", "total", "y"),
                    "equal: step 3 (sum): it works across the length of \"t\", and padding makes");
    expect_of_steps(M BINARY("div", "x", "x", "h") "," POOLED UNARY("neg", "total", "y"), "equal");
}

TEST(a_softmax_needs_a_mask_that_shows_the_first_key) {
    expect_of_steps(ADDED("3e38") WEIGHED, "padded mask>=1; y");
    expect_of_steps(SCORES KEYS WHERE("keys", "'s'", "-1e35", "s") "," WEIGHED,
                    "padded mask>=1; y");
    expect_of_steps(
        SCORES KEYS BY("eq", "keys", "1", "k") "," WHERE("k", "'s'", "-1e35", "s") "," WEIGHED,
        "padded mask=1; y");
    expect_of_steps(H KEYS BY("ne", "keys", "0", "k") "," ATTEND(",'attn_mask':'k'", ""),
                    "padded mask>=1; y");
    expect_of_steps(H ATTEND("", "'is_causal':true"), "padded; y");
    expect_of_steps(H ATTEND("", ""), "equal: step 1 (attention): it works across the length");
    expect_of_steps(ADDED("-3e38") WEIGHED, "equal");
    expect_of_steps(ADDED("20") WEIGHED, "equal");
    expect_of_steps(SCORES M WHERE("m", "'s'", "-1e35", "s") "," WEIGHED, "equal");
}

TEST(a_mild_mask_has_its_scores_guarded) {
    expect_of_steps(ADDED("10000") WEIGHED, "padded mask>=1; s within 2.5e+03; y");
    expect_of_steps(H M WHERE("m", "'h'", "-1e9", "t") "," OF("amax", "t", "y", "'dim':1"),
                    "padded mask>=1; h within 2.5e+08");
}

TEST(whatever_sees_the_end_is_refused) {
    expect_of_steps(OF("slice", "x", "y", "'dim':1,'start':-1"),
                    "equal: step 0 (slice): what it computes depends on the length");
    expect_of_steps(OF("slice", "x", "y", "'dim':1,'start':1"), "equal: step 0 (slice)");
    expect_of_steps(OF("cumsum", "x", "y", "'dim':1,'reverse':true"), "equal: step 0 (cumsum)");
    expect_of_steps(OF("var", "x", "y", "'dim':1"), "equal: step 0 (var)");
    expect_of_steps(OF("amax", "x", "y", "'dim':1"), "equal: step 0 (amax)");
    expect_of_steps(OF("argmax", "x", "y", "'dim':1"), "equal: step 0 (argmax)");
    expect_of_steps(OP_WITH("index_select", "'x':'x','index':1", "'y':'y'", "'dim':1"), "equal");
    expect_of_steps(OP_WITH("concat", "'x0':'x','x1':'x'", "'y':'y'", "'dim':1"), "equal");
    expect_of_steps(OF("reshape", "x", "y", "'shape':[-1,4]"), "equal: output \"y\" folds");
}

// Each is "OP INPUTS OUTPUT ATTRIBUTES", and they have semicolons between them.
static void add_nodes(Text *graph, const char *nodes) {
    char *copy = strdup(nodes);
    for (char *rest = copy, *node = NULL; (node = strsep(&rest, ";"));) {
        const char *op = strsep(&node, " ");
        const char *inputs = strsep(&node, " ");
        const char *output = strsep(&node, " ");
        graph_node(graph, op, inputs, output, node ? node : "");
    }
    free(copy);
}

// Nodes are written "Op inputs output attributes", with semicolons between them. There are the
// INT64 scalars `zero`, `one`, `back` (-1) and `three`, and `rows` and `length`; and each has a
// vector of one element, such as `zero1`.
static void expect_of_nodes(const char *nodes, const char *dims, const char *expected) {
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, "rows,length,4");
    graph_initializer(&graph, "table", DATATYPE_FP32, "40,4", (float[160]){1});
    static const char *const names[][2] = {{"back", "back1"},
                                           {"zero", "zero1"},
                                           {"one", "one1"},
                                           {"two", "two1"},
                                           {"three", "three1"}};
    for (int64_t i = 0; i < (int64_t)COUNT_OF(names); i++) {
        graph_constant(&graph, names[i][0], DATATYPE_INT64, "", &(int64_t){i - 1});
        graph_constant(&graph, names[i][1], DATATYPE_INT64, "1", &(int64_t){i - 1});
    }
    add_nodes(&graph, "Shape x shape;Gather shape,zero rows;Gather shape,one length;"
                      "Gather shape,zero1 rows1;Gather shape,one1 length1");
    add_nodes(&graph, nodes);
    graph_output(&graph, "y", DATATYPE_FP32, dims);
    Text bytes = model_file(&graph, 20);
    OnnxFile *file = NULL;
    Network *network = NULL;
    assert_ok(onnx_read(&(OnnxSource){{bytes.data, bytes.size}}, (Meter){0}, &file));
    assert_ok(network_create(file, PRECISION_FP32, &network));
    Graph source = {0};
    ValueId ids[3];
    assert_ok(graph_add_input(&source, "x", NULL, &ids[0]));
    if (network->tensor_count > 0) assert_ok(graph_add_input(&source, "table", NULL, &ids[1]));
    assert_ok(graph_add_value(&source, "y", &ids[2]));
    assert_ok(
        graph_add_node(&source, &(Node){network->op, NULL, ids, source.input_count, &ids[2], 1}));
    Text wanted = {0};
    const char *why = strchr(expected, '~');
    text_append(&wanted, expected, why ? (size_t)(why - expected) : strlen(expected));
    expect_of_graph(&source, ids[2], wanted.data, nodes);
    JoinSurvey *survey = NULL;
    assert_ok(network_survey(network, &survey));
    if (why && !strstr(survey->obstacle, why + 1)) fail_test("%s\n%s", nodes, survey->obstacle);
    free(survey);
    graph_free(&source);
    network_release(network);
    onnx_free(file);
    text_free(&wanted);
    text_free(&bytes);
}

#define AS_X "rows,length,4"

TEST(a_model_may_compute_its_shapes) {
    expect_of_nodes("Concat back1,two1 flat axis=0;Reshape x,flat t;Relu t u;Reshape u,shape y",
                    AS_X, "padded");
    expect_of_nodes("Transpose x t perm=[1,0,2];Shape t turned;Flatten t f axis=2;Relu f g;"
                    "Reshape g,turned u;Transpose u y perm=[1,0,2]",
                    AS_X, "padded");
    expect_of_nodes("ReduceMax table,zero1 t;Expand t,shape u;Add x,u y", AS_X, "padded");
    expect_of_nodes("Slice table,zero1,length1 t;Add x,t y", AS_X, "padded to 40");
    expect_of_nodes("Add length,two end;Range two,end,one r;Gather table,r t;Add x,t y", AS_X,
                    "padded to 38");
    expect_of_nodes("Gather x,zero y axis=1", "rows,4", "padded");
}

TEST(a_size_that_reaches_a_models_data_is_found) {
    expect_of_nodes("Cast rows n to=1;Div x,n y", AS_X, "rows~depends on the number of rows");
    expect_of_nodes("Cast length n to=1;Div x,n y", AS_X, "equal~depends on the length");
    expect_of_nodes("Gather x,back y axis=1", "rows,4", "equal~depends on the length");
    expect_of_nodes("Sub length,one last;Range last,back,back r;Gather x,r y axis=1", AS_X,
                    "equal");
    expect_of_nodes("Range zero,rows,one r;Gather table,r t;Unsqueeze t,one1 u;Add x,u y", AS_X,
                    "rows~depend on its place");
    expect_of_nodes("Slice table,zero1,rows1 t;Unsqueeze t,one1 u;Add x,u y", AS_X, "rows");
    expect_of_nodes("Concat length1,rows1,back1 turned axis=0;Reshape x,turned t;"
                    "Transpose t y perm=[1,0,2]",
                    AS_X, "rows");
}

// Both samples lie on one side of each of these tests.
TEST(each_real_size_is_checked) {
    expect_of_nodes("Equal rows,one lone;Cast lone n to=1;Add x,n y", AS_X, "rows~for one row");
    expect_of_nodes("Greater length,three long;Cast long n to=1;Add x,n y", AS_X,
                    "padded; not 1 by 1; not 1 by 2");
    expect_of_nodes("Mul three,three nine;Less rows,nine few;Cast few n to=1;Add x,n y", AS_X,
                    "padded; not 13 by 7; not 256 by 40");
}

// A decoder with a cache reads mask[arange(rows), arange(cached + new)].
TEST(a_mask_may_cover_two_other_inputs) {
    Text graph = {0};
    graph_input(&graph, "cached", DATATYPE_FP32, "rows,past");
    graph_input(&graph, "new", DATATYPE_FP32, "rows,length");
    graph_input(&graph, "mask", DATATYPE_FP32, "rows,total");
    graph_constant(&graph, "zero", DATATYPE_INT64, "", &(int64_t){0});
    graph_constant(&graph, "one", DATATYPE_INT64, "", &(int64_t){1});
    graph_constant(&graph, "back1", DATATYPE_INT64, "1", &(int64_t){-1});
    add_nodes(&graph, "Concat cached,new x axis=1;Shape x shape;Shape mask given;"
                      "Gather shape,zero rows;Gather shape,one length;Gather given,one total;"
                      "Range zero,rows,one r;Range zero,length,one keys;Unsqueeze r,back1 column;"
                      "Mul column,total starts;Add starts,keys index;Reshape mask,back1 flat;"
                      "Gather flat,index seen;Mul x,seen y");
    graph_output(&graph, "y", DATATYPE_FP32, "rows,total");
    Text bytes = model_file(&graph, 20);
    OnnxFile *file = NULL;
    Network *network = NULL;
    JoinSurvey *survey = NULL;
    assert_ok(onnx_read(&(OnnxSource){{bytes.data, bytes.size}}, (Meter){0}, &file));
    assert_ok(network_create(file, PRECISION_FP32, &network));
    assert_ok(network_survey(network, &survey));
    assert_string_equal(survey->obstacle, "input \"mask\" has another length than the others");
    assert_true(survey->joins_rows);
    assert_int_equal(survey->longest, 0);
    free(survey);
    network_release(network);
    onnx_free(file);
    text_free(&bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_stays_along_the_length_is_padded),
        cmocka_unit_test(sums_need_zeros),
        cmocka_unit_test(zero_times_what_a_weight_gives_is_guarded),
        cmocka_unit_test(zero_times_what_is_surely_not_finite_is_refused),
        cmocka_unit_test(a_softmax_needs_a_mask_that_shows_the_first_key),
        cmocka_unit_test(a_mild_mask_has_its_scores_guarded),
        cmocka_unit_test(whatever_sees_the_end_is_refused),
        cmocka_unit_test(a_model_may_compute_its_shapes),
        cmocka_unit_test(a_size_that_reaches_a_models_data_is_found),
        cmocka_unit_test(each_real_size_is_checked),
        cmocka_unit_test(a_mask_may_cover_two_other_inputs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
