// Calls of unequal lengths. Each must get from a batch what it gets alone.
#include "tests/api/caller.h"
#include "tests/api/sample_models.h"

#include <math.h>
#include <stdio.h>

#define JOINED MODEL("joined")
#define WHEN_FULL "'max_batch_size':%zu,'dynamic_batching':{'max_queue_delay_microseconds':%d}"
#define FOUND(what) "{'parameters':{'batching':{'string_value':'" what "'}}}"

enum { MOST_CALLS = 8, POSITIONS = 20, PATIENTLY = 60000000, BRIEFLY = 20000 };

// Its inputs are `ids` and `mask`, and it has x [rows, length, 2] from `words` and `places`, and
// the mask as floats in `m` [rows, length, 1] and `keys` [rows, 1, length]. `nodes` are written
// "Op inputs output attributes", with semicolons between them.
static void load(const char *nodes, const char *dims, float first_word) {
    Text graph = {0};
    float places[2 * POSITIONS];
    for (int i = 0; i < 2 * POSITIONS; i++) places[i] = sinf((float)i);
    graph_input(&graph, "ids", DATATYPE_INT64, "rows,length");
    graph_input(&graph, "mask", DATATYPE_INT64, "rows,length");
    graph_initializer(&graph, "words", DATATYPE_FP32, "3,2",
                      (float[]){first_word, first_word, 1, 2, 0.5F, -1});
    graph_initializer(&graph, "places", DATATYPE_FP32, "20,2", places);
    static const char *const names[][2] = {
        {"back", "back1"}, {"zero", "zero1"}, {"one", "one1"}, {"two", "two1"}};
    for (int64_t i = 0; i < (int64_t)COUNT_OF(names); i++) {
        graph_constant(&graph, names[i][0], DATATYPE_INT64, "", &(int64_t){i - 1});
        graph_constant(&graph, names[i][1], DATATYPE_INT64, "1", &(int64_t){i - 1});
    }
    graph_constant(&graph, "nought", DATATYPE_FP32, "", &(float){0});
    graph_constant(&graph, "unit", DATATYPE_FP32, "", &(float){1});
    graph_constant(&graph, "mild", DATATYPE_FP32, "", &(float){-10000});
    graph_constant(&graph, "lowest", DATATYPE_FP32, "", &(float){-3.4e38F});
    Text all = {0};
    text_printf(&all,
                "Shape ids shape;Gather shape,zero rows;Gather shape,one length;"
                "Range zero,length,one r;Gather places,r where;Gather words,ids what;"
                "Add what,where x;Cast mask shown to=1;Unsqueeze shown,two1 m;"
                "Unsqueeze shown,one1 keys;%s",
                nodes);
    for (char *rest = all.data, *node = NULL; (node = strsep(&rest, ";"));) {
        const char *op = strsep(&node, " ");
        const char *inputs = strsep(&node, " ");
        const char *output = strsep(&node, " ");
        graph_node(&graph, op, inputs, output, node ? node : "");
    }
    graph_output(&graph, "y", DATATYPE_FP32, dims);
    client_send(&client, &(Request){"DELETE " JOINED});
    client_send(&client, &(Request){"DELETE " MODEL("net")});
    load_file("net", model_file(&graph, 20), NULL);
    text_free(&all);
}

// A model's own calls wait for nobody, so a program waits for them.
static const char *joining_program(size_t rows, int delay) {
    return format("{'inputs':[{'name':'ids','datatype':'INT64','shape':[-1,-1]},"
                  "{'name':'mask','datatype':'INT64','shape':[-1,-1]}],'steps':[%s]," WHEN_FULL "}",
                  OP_WITH("model", "'ids':'ids','mask':'mask'", "'y':'y'", "'name':'net'"), rows,
                  delay);
}

// A sentence is a digit for each id, or a letter, from a for 0, for one that is masked.
static char *body_of(const char *sentence) {
    Text ids = {0};
    Text mask = {0};
    for (const char *at = sentence; *at; at++) {
        text_printf(&ids, "%s%d", at > sentence ? "," : "", *at - (*at >= 'a' ? 'a' : '0'));
        text_printf(&mask, "%s%d", at > sentence ? "," : "", *at < 'a');
    }
    char *body = strdup(format("{'inputs':{'ids':[[%s]],'mask':[[%s]]}}", ids.data, mask.data));
    text_free(&ids);
    text_free(&mask);
    return body;
}

static void compare(const Reply *got, const Reply *alone, const char *sentence) {
    assert_int_equal(got->status, alone->status);
    if (got->status != 200) return;
    const json_t *a = json_array_get(json_object_get(got->json, "outputs"), 0);
    const json_t *b = json_array_get(json_object_get(alone->json, "outputs"), 0);
    bool is_same = json_equal(json_object_get(a, "shape"), json_object_get(b, "shape"));
    for (size_t i = 0; is_same && i < json_array_size(json_object_get(b, "data")); i++) {
        const json_t *x = json_array_get(json_object_get(a, "data"), i);
        const json_t *y = json_array_get(json_object_get(b, "data"), i);
        is_same = json_is_number(x) && json_is_number(y)
                      ? fabs(json_number_value(x) - json_number_value(y)) < 1e-4
                      : json_equal(x, y);
    }
    if (!is_same) fail_test("%s gave %s, and alone %s", sentence, got->body.data, alone->body.data);
}

// Returns how many runs they took.
static json_int_t call_all(int delay, const char *const *sentences, size_t count) {
    Caller callers[MOST_CALLS];
    expect("PUT " JOINED, joining_program(count, delay));
    for (size_t i = 0; i < count; i++) {
        callers[i] = (Caller){{INFER("joined"), body_of(sentences[i])}, {.port = tensord.port}};
        caller_start(&callers[i]);
    }
    for (size_t i = 0; i < count; i++) {
        const Reply *got = caller_join(&callers[i]);
        compare(got, client_send(&client, &(Request){INFER("net"), callers[i].request.json}),
                sentences[i]);
        client_close(&callers[i].client);
        free((void *)callers[i].request.json);
    }
    const json_t *models = json_object_get(expect("GET " JOINED "/stats")->json, "model_stats");
    return json_integer_value(json_object_get(json_array_get(models, 0), "execution_count"));
}

#define runs_of(delay, ...)                                                                        \
    call_all(delay, (const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__})))

#define SCORES "Transpose x t perm=[0,2,1];MatMul x,t s;"
#define WEIGHTS(number, y)                                                                         \
    SCORES "Sub unit,keys off;Mul off," number " bias;Add s,bias masked;Softmax masked " y
#define ATTENTION(number, y) WEIGHTS(number, "p") ";MatMul p,x " y
#define POOLING(x, y)                                                                              \
    "Mul " x ",m kept;ReduceSum kept,one1 total keepdims=0;ReduceSum m,one1 count keepdims=0;"     \
    "Div total,count " y
#define TOKENS "rows,length,2"
#define ONE_EACH "rows,2"

TEST(each_call_gets_its_own_length) {
    static const char *const models[][2] = {
        {ATTENTION("lowest", "y"), TOKENS},
        {ATTENTION("mild", "y"), TOKENS},
        {WEIGHTS("lowest", "y"), "rows,length,length"},
        {ATTENTION("lowest", "h") ";Transpose h y perm=[0,2,1]", "rows,2,length"},
        {ATTENTION("lowest", "h") ";" POOLING("h", "y"), ONE_EACH},
        {ATTENTION("lowest", "h") ";Gather h,zero y axis=1", ONE_EACH},
        {SCORES "Unsqueeze r,one1 q;LessOrEqual r,q seen;Where seen,s,lowest masked;"
                "Softmax masked p;MatMul p,x y",
         TOKENS},
    };
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        load(models[i][0], models[i][1], 0.25F);
        expect("GET /v2/models/net/config", NULL, FOUND("unequal_lengths"));
        assert_int_equal(runs_of(PATIENTLY, "1", "21", "12b0a", "1212121212", "21"), 1);
    }
}

TEST(the_configuration_says_what_was_found) {
    load(ATTENTION("lowest", "y"), TOKENS, 0);
    expect("GET /v2/models/net/config", NULL,
           "{'max_batch_size':256,'parameters':{'batching_mask':{'string_value':'mask'}}}");
    load("Cast rows n to=1;Div x,n y", TOKENS, 0);
    const Reply *reply = expect("GET /v2/models/net/config", NULL, FOUND("none"));
    assert_non_null(
        strstr(reply->body.data, "(Div): what it computes depends on the number of rows"));
    assert_int_equal(json_integer_value(json_object_get(reply->json, "max_batch_size")), 0);
    expect("PUT " JOINED, joining_program(2, 0), "400 bad_program: depends on the number of rows");
}

TEST(what_padding_would_change_joins_only_equal_lengths) {
    static const char *const models[][2] = {
        {ATTENTION("lowest", "h") ";ReduceMean h,one1 y keepdims=0", ONE_EACH},
        {ATTENTION("lowest", "h") ";ReduceSum h,one1 y keepdims=0", ONE_EACH},
        {ATTENTION("lowest", "h") ";Gather h,back y axis=1", ONE_EACH},
        {SCORES "Softmax s p;MatMul p,x y", TOKENS},
        {SCORES "Mul keys,lowest bias;Add s,bias masked;Softmax masked p;MatMul p,x y", TOKENS},
        {"Sub length,one last;Range last,back,back flip;Gather x,flip y axis=1", TOKENS},
        {"Cast length n to=1;Div x,n y", TOKENS},
    };
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        load(models[i][0], models[i][1], 0.25F);
        assert_non_null(strstr(
            expect("GET /v2/models/net/config", NULL, FOUND("equal_shapes"))->body.data, "length"));
        assert_int_equal(runs_of(PATIENTLY, "121", "2b1"), 1);
        assert_int_equal(runs_of(BRIEFLY, "121", "21"), 2);
    }
}

TEST(a_call_whose_first_key_is_hidden_is_not_padded) {
    load(ATTENTION("lowest", "y"), TOKENS, 0.25F);
    assert_in_range(runs_of(BRIEFLY, "bcb", "b1", "1", "12121"), 3, 4);
    assert_int_equal(runs_of(PATIENTLY, "bcb", "bc2"), 1);
}

TEST(what_is_not_finite_in_the_padding_reaches_no_call) {
    static const char *const models[][2] = {
        {ATTENTION("lowest", "y"), TOKENS},
        {POOLING("x", "y"), ONE_EACH},
        {POOLING("x", "h") ";ArgMax h best axis=1 keepdims=0;Cast best y to=1", "rows"},
        {WEIGHTS("lowest", "p") ";IsNaN p bad;Where bad,nought,p w;MatMul w,m y", "rows,length,1"},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(models); i++) {
        load(models[i / 2][0], models[i / 2][1], i % 2 ? NAN : INFINITY);
        assert_in_range(runs_of(PATIENTLY, "1", "12", "212"), 3, 3);
    }
}

TEST(a_mild_mask_does_not_hide_a_huge_score) {
    load(ATTENTION("mild", "y"), TOKENS, 1e5F);
    assert_int_equal(runs_of(PATIENTLY, "1", "11"), 2);
}

TEST(one_calls_bad_data_leaves_the_rest_joined) {
    load(ATTENTION("lowest", "y"), TOKENS, 0.25F);
    assert_int_equal(runs_of(PATIENTLY, "1", "127", "12", "2121"), 1);
}

TEST(no_batch_is_padded_past_the_models_longest) {
    load(ATTENTION("lowest", "y"), TOKENS, 0.25F);
    assert_int_equal(runs_of(PATIENTLY, "12121212121212121", "2121212121212121212"), 1);
    assert_int_equal(runs_of(BRIEFLY, "12121212121212121", "212121212121212121212"), 1);
}

TEST(a_length_at_which_a_model_does_something_else_runs_apart) {
    load("Equal length,two odd;Cast odd n to=1;Add x,n y", TOKENS, 0);
    assert_int_equal(runs_of(PATIENTLY, "1", "12", "121", "1212"), 2);
}

// y [rows, 2, length] is x [rows, length, 2], turned.
static json_int_t turn_all(const size_t *lengths, size_t count, int delay) {
    enum { ROWS = 2 };
    expect("PUT " JOINED,
           format("{'inputs':[{'name':'x','datatype':'INT32','shape':[-1,-1,2]}],'steps':[%s,%s],"
                  "'outputs':['y']," WHEN_FULL "}",
                  UNARY("neg", "x", "t"),
                  OP_WITH("permute", "'x':'t'", "'y':'y'", "'dims':[0,2,1]"), ROWS * count, delay));
    Caller callers[MOST_CALLS];
    for (size_t i = 0; i < count; i++) {
        const size_t elements = ROWS * lengths[i] * 2;
        int32_t *data = malloc(elements * sizeof *data);
        for (size_t k = 0; k < elements; k++) data[k] = (int32_t)(k * MOST_CALLS + i);
        callers[i] = (Caller){{format(INFER("joined") "?shape=%d,%zu,2", ROWS, lengths[i]),
                               .bytes = data,
                               elements * sizeof *data,
                               {RAW_INPUT}},
                              {.port = tensord.port}};
        caller_start(&callers[i]);
    }
    for (size_t i = 0; i < count; i++) {
        const Request *request = &callers[i].request;
        const int32_t *x = request->bytes;
        int32_t *y = malloc(request->size);
        for (size_t k = 0, length = lengths[i]; k < request->size / sizeof *y; k++)
            y[k] = -x[(k / length / 2 * length + k % length) * 2 + k / length % 2];
        expect_binary(caller_join(&callers[i]), y, request->size);
        client_close(&callers[i].client);
        free((void *)x);
        free(y);
    }
    const json_t *models = json_object_get(expect("GET " JOINED "/stats")->json, "model_stats");
    return json_integer_value(json_object_get(json_array_get(models, 0), "execution_count"));
}

// These are staged, come to the host together, and stay on the device.
TEST(large_inputs_and_outputs_are_padded_and_cut) {
    static const size_t longest[] = {256, 8192, 16384, 65536};
    for (size_t i = 0; i < COUNT_OF(longest); i++) {
        const size_t most = longest[i];
        assert_int_equal(
            turn_all((size_t[]){most - 1, most / 2 + 1, most, most - 77, most - 5}, 5, PATIENTLY),
            1);
    }
}

TEST(short_calls_are_not_padded_to_a_long_ones_length) {
    assert_int_equal(turn_all((size_t[]){3, 100, 300}, 3, BRIEFLY), 3);
}

TEST(a_restart_finds_the_same) {
    char options[512];
    snprintf(options, sizeof options, "TENSORD_EPHEMERAL=0 --state-dir %s/state", scratch_folder);
    api_start(options);
    load(ATTENTION("lowest", "y"), TOKENS, 0.25F);
    expect("PUT " JOINED, joining_program(2, PATIENTLY));
    expect("PUT " MODEL("plain"),
           "{'inputs':{'x':{'datatype':'FP32','shape':[-1,-1]}},'steps':[" UNARY(
               "relu", "x", "y") "],'dynamic_batching':{}}");
    api_start(options);
    static const char *const names[] = {"net", "joined", "plain"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        expect(format("GET " MODEL("%s") "/config", names[i]), NULL, FOUND("unequal_lengths"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(each_call_gets_its_own_length),
        api_test(the_configuration_says_what_was_found),
        api_test(what_padding_would_change_joins_only_equal_lengths),
        api_test(a_call_whose_first_key_is_hidden_is_not_padded),
        api_test(what_is_not_finite_in_the_padding_reaches_no_call),
        api_test(a_mild_mask_does_not_hide_a_huge_score),
        api_test(one_calls_bad_data_leaves_the_rest_joined),
        api_test(no_batch_is_padded_past_the_models_longest),
        api_test(a_length_at_which_a_model_does_something_else_runs_apart),
        api_test(large_inputs_and_outputs_are_padded_and_cut),
        api_test(short_calls_are_not_padded_to_a_long_ones_length),
        api_test_alone(a_restart_finds_the_same),
    };
    return run_api_tests(tests);
}
