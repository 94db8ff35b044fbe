// Reading ONNX files, good and bad, and their skeletons.
#include "protocol/onnx.h"
#include "protocol/onnx_fields.h"
#include "protocol/protobuf_fields.h"
#include "tests/api/onnx_writer.h"
#include "tests/testing.h"

static const float weights[] = {1, 2, 3, 4};

static OnnxFile *read_well(OnnxSource source) {
    OnnxFile *file = NULL;
    assert_ok(onnx_read(&source, (Meter){0}, &file));
    return file;
}

static void expect_refusal(OnnxSource source, Status wanted, const char *cause) {
    OnnxFile *file = NULL;
    const Status status = onnx_read(&source, (Meter){0}, &file);
    if (status != wanted || !strstr(status_message(), cause))
        fail_test("wanted \"%s\", and got %s: %s", cause, status_code(status), status_message());
    assert_null(file);
}

static void expect_graph_refusal(Text *graph, Status wanted, const char *cause) {
    Text bytes = model_file(graph, 20);
    expect_refusal((OnnxSource){{bytes.data, bytes.size}}, wanted, cause);
    text_free(&bytes);
}

static bool holds(const Text *text, const void *bytes, size_t size) {
    return memmem(text->data, text->size, bytes, size) != NULL;
}

TEST(a_graph_is_read_and_its_weights_are_borrowed) {
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_INT64, "batch,?,-1,3");
    graph_initializer(&graph, "w", DATATYPE_FP32, "2,2", weights);
    graph_node(&graph, "ai.onnx.Op", "x,,w", "y", "i=-3 f=0.5 is=[1,-2] fs=[1.5] s=é");
    graph_output(&graph, "y", DATATYPE_FP16, NULL);
    Text bytes = model_file(&graph, 17);
    OnnxFile *file = read_well((OnnxSource){{bytes.data, bytes.size}});
    assert_int_equal(file->opset, 17);
    assert_string_equal(shape_text(&file->inputs[0].shape).text, "[-1,-1,-1,3]");
    assert_string_equal(file->inputs[0].dim_names[0], "batch");
    assert_string_equal(file->inputs[0].dim_names[1], "");
    assert_int_equal(file->outputs[0].datatype, DATATYPE_FP16);
    assert_false(file->outputs[0].has_shape);
    assert_ptr_equal(file->initializers[0].data,
                     memmem(bytes.data, bytes.size, weights, sizeof weights));

    const OnnxNode *node = &file->nodes[0];
    assert_string_equal(node->domain, "");
    assert_int_equal(node->input_count, 3);
    assert_string_equal(node->inputs[1], "");
    const OnnxAttribute *given = node->attributes;
    assert_true(given[0].kind == ONNX_INT && given[0].ints[0] == -3);
    assert_true(given[1].kind == ONNX_FLOAT && given[1].floats[0] == 0.5F);
    assert_true(given[2].kind == ONNX_INTS && given[2].count == 2 && given[2].ints[1] == -2);
    assert_true(given[3].kind == ONNX_FLOATS && given[3].count == 1 && given[3].floats[0] == 1.5F);
    assert_string_equal(given[4].string, "é");
    onnx_free(file);
    text_free(&bytes);
}

static void add_listed(Text *graph, int type, uint32_t field, int64_t length) {
    const size_t start = graph->size;
    protobuf_append_integer(graph, TENSOR_DIMS, length);
    protobuf_append_integer(graph, TENSOR_DATA_TYPE, type);
    protobuf_append_integer(graph, field, -2);
    protobuf_append_integer(graph, field, 7);
    protobuf_wrap(graph, start, GRAPH_INITIALIZER);
}

TEST(listed_numbers_become_bytes) {
    enum { INT16 = 5, INT64 = 7, STRING = 8, BOOL = 9, UINT32 = 12 };
    Text graph = {0};
    add_listed(&graph, INT16, TENSOR_INT32_DATA, 2);
    add_listed(&graph, INT64, TENSOR_INT64_DATA, 2);
    add_listed(&graph, UINT32, TENSOR_UINT64_DATA, 2);
    add_listed(&graph, BOOL, TENSOR_INT32_DATA, 2);
    add_listed(&graph, STRING, TENSOR_INT32_DATA, 2);
    graph_initializer(&graph, "flags", DATATYPE_BOOL, "2", "\0\xFF");
    Text bytes = model_file(&graph, 20);
    OnnxFile *file = read_well((OnnxSource){{bytes.data, bytes.size}});
    assert_memory_equal(file->initializers[0].data, ((int16_t[]){-2, 7}), 4);
    assert_memory_equal(file->initializers[1].data, ((int64_t[]){-2, 7}), 16);
    assert_memory_equal(file->initializers[2].data, ((int32_t[]){-2, 7}), 8);
    assert_memory_equal(file->initializers[3].data, "\1\1", 2);
    assert_string_equal(file->initializers[4].foreign_type, "string");
    assert_memory_equal(file->initializers[5].data, "\0\1", 2);
    onnx_free(file);
    text_free(&bytes);

    add_listed(&graph, INT64, TENSOR_INT64_DATA, 1L << 40);
    expect_graph_refusal(&graph, STATUS_SHAPE_MISMATCH, "and the file has 2");
    add_listed(&graph, INT64, TENSOR_INT64_DATA, 1L << 60);
    expect_graph_refusal(&graph, STATUS_BAD_SHAPE, "too large");
}

TEST(other_files_are_named) {
    static const OnnxBlob files[] = {
        {"", 0, "it is empty"},
        {"version https://git-lfs.github.com/spec/v1\n", 43, "a Git LFS pointer"},
        {"PK\3\4\0\0\x08\x08", 8, "torch.save"},
        {"\x80\2\x8A\nl\xFC\x9C", 7, "a Python pickle"},
        {"\x08\0\0\0\0\0\0\0{}      ", 16, "a safetensors file"},
        {"\n<!DOCTYPE html><html>", 22, "HTML"},
        {"{\"error\": 1}", 12, "JSON"},
        {"\x08\x07", 2, "no graph"},
        {"\x08\x07", (size_t)MAX_ONNX_BYTES + 1, "limit is 2 GiB"},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char start[64] = {0};
        memcpy(start, files[i].bytes, files[i].size < sizeof start ? files[i].size : 2);
        expect_refusal((OnnxSource){{start, files[i].size}}, STATUS_BAD_DATA, files[i].name);
    }
}

TEST(a_file_that_is_cut_off_anywhere_says_so) {
    Text bytes = linear_model_file(weights, weights);
    for (size_t size = 1; size < bytes.size; size++)
        expect_refusal((OnnxSource){{bytes.data, size}}, STATUS_BAD_DATA, "cut off");
    text_append(&bytes, "\x3A", 2);
    expect_refusal((OnnxSource){{bytes.data, bytes.size}}, STATUS_BAD_DATA, "2 graphs");
    text_free(&bytes);
}

TEST(nested_graphs_are_not_entered) {
    enum { ATTRIBUTE_GRAPH = 6, NODE_OP = 4 };
    Text graph = {0};
    for (int depth = 0; depth < 20000; depth++) {
        protobuf_wrap(&graph, 0, ATTRIBUTE_GRAPH);
        protobuf_wrap(&graph, 0, NODE_ATTRIBUTE);
        protobuf_append_bytes(&graph, NODE_OP, "If", 2);
        protobuf_wrap(&graph, 0, GRAPH_NODE);
    }
    Text bytes = model_file(&graph, 20);
    OnnxFile *file = read_well((OnnxSource){{bytes.data, bytes.size}});
    assert_int_equal(file->nodes[0].attributes[0].kind, ONNX_OTHER);
    onnx_free(file);
    text_free(&bytes);
}

TEST(names_must_be_text) {
    Text graph = {0};
    graph_node(&graph, "Relu", "\xFF", "y", "");
    expect_graph_refusal(&graph, STATUS_BAD_DATA, "node 0: it has a name that is not UTF-8");
    protobuf_append_bytes(&graph, TENSOR_NAME, "a\0b", 3);
    protobuf_wrap(&graph, 0, GRAPH_INITIALIZER);
    expect_graph_refusal(&graph, STATUS_BAD_DATA, "not UTF-8");
}

static void add_function(Text *model, const char *domain, const char *name) {
    const size_t start = model->size;
    protobuf_append_bytes(model, FUNCTION_NAME, name, strlen(name));
    protobuf_append_bytes(model, FUNCTION_DOMAIN, domain, strlen(domain));
    protobuf_wrap(model, start, MODEL_FUNCTION);
}

TEST(sparse_initializers_and_called_functions_are_unsupported) {
    Text graph = {0};
    protobuf_append_bytes(&graph, TENSOR_NAME, "thin", 4);
    protobuf_wrap(&graph, 0, SPARSE_VALUES);
    protobuf_wrap(&graph, 0, GRAPH_SPARSE_INITIALIZER);
    expect_graph_refusal(&graph, STATUS_UNSUPPORTED, "sparse initializers are not supported: thin");

    graph_node(&graph, "mine.Block", "x", "h", "");
    graph_node(&graph, "Relu", "h", "y", "");
    Text bytes = model_file(&graph, 20);
    add_function(&bytes, "mine", "Unused");
    onnx_free(read_well((OnnxSource){{bytes.data, bytes.size}}));
    add_function(&bytes, "mine", "Block");
    add_function(&bytes, "", "Relu");
    expect_refusal((OnnxSource){{bytes.data, bytes.size}}, STATUS_UNSUPPORTED, "): Block, Relu");
    text_free(&bytes);
}

static Text external_file(const char *location, size_t offset) {
    Text graph = {0};
    graph_external(&graph, "w", DATATYPE_FP32, "3", location, offset);
    return model_file(&graph, 20);
}

TEST(external_data_is_found_by_name_and_checked) {
    static const char pointer[] = "version https://git-lfs.github.com/spec/v1\n";
    const OnnxBlob blobs[] = {
        {pointer, sizeof pointer, "z"}, {weights, sizeof weights, "a/data"}, {weights, 8, "b"}};
    Text bytes = external_file("./a/data", 4);
    OnnxFile *file = read_well((OnnxSource){{bytes.data, bytes.size}, blobs, COUNT_OF(blobs)});
    assert_ptr_equal(file->initializers[0].data, &weights[1]);
    onnx_free(file);
    text_free(&bytes);

    static const struct {
        const char *location;
        size_t offset;
        const char *cause;
    } faults[] = {{"c", 0, "the file \"c\", is missing"},
                  {"b", 0, "which has only 8"},
                  {"a/data", 5, "12 bytes at offset 5"},
                  {"a/data", 1UL << 50, "which has only 16"},
                  {"a/data", SIZE_MAX, "offset of its external data is not a number"},
                  {"z", 0, "Git LFS pointer"}};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        bytes = external_file(faults[i].location, faults[i].offset);
        expect_refusal((OnnxSource){{bytes.data, bytes.size}, blobs, COUNT_OF(blobs)},
                       STATUS_BAD_DATA, faults[i].cause);
        text_free(&bytes);
    }
}

static Status note_path(void *text, const char *path) {
    text_printf(text, "%s;", path);
    return STATUS_OK;
}

TEST(locations_stay_in_the_folder) {
    const char *locations[] = {"a..b/..c", "/data", "..", "../data", "a//../../data", ""};
    Text seen = {0};
    for (size_t i = 0; i < COUNT_OF(locations); i++) {
        Text bytes = external_file(locations[i], 0);
        assert_int_equal(onnx_visit_locations((OnnxBlob){bytes.data, bytes.size}, note_path, &seen),
                         i == 0 ? STATUS_OK : STATUS_BAD_DATA);
        text_free(&bytes);
    }
    assert_string_equal(seen.data, "a..b/..c;");
    text_free(&seen);
}

TEST(a_skeleton_has_all_but_the_weights) {
    enum { UNKNOWN_FIELD = 99 };
    const int64_t constants[] = {5, 6};
    Text graph = {0};
    graph_initializer(&graph, "w", DATATYPE_FP32, "4", weights);
    graph_external(&graph, "shape", DATATYPE_INT64, "1", "elsewhere", 0);
    graph_external(&graph, "v", DATATYPE_FP32, "4", "elsewhere", 0);
    graph_constant(&graph, "c", DATATYPE_INT64, "", &constants[1]);
    protobuf_append_bytes(&graph, UNKNOWN_FIELD, "a note", 6);
    Text bytes = model_file(&graph, 20);
    protobuf_append_bytes(&bytes, UNKNOWN_FIELD, "a licence", 9);
    OnnxFile *file = read_well((OnnxSource){
        {bytes.data, bytes.size}, &(OnnxBlob){constants, sizeof constants, "elsewhere"}, 1});
    Text skeleton = {0};
    assert_ok(onnx_write_skeleton(file, (bool[]){true, false, true}, &skeleton));
    onnx_free(file);
    text_free(&bytes);
    assert_true(holds(&skeleton, "a note", 6) && holds(&skeleton, "a licence", 9));
    assert_false(holds(&skeleton, weights, sizeof weights) || holds(&skeleton, "elsewhere", 9));

    expect_refusal((OnnxSource){{skeleton.data, skeleton.size}}, STATUS_SHAPE_MISMATCH, "\"w\"");
    file = read_well((OnnxSource){{skeleton.data, skeleton.size}, .is_skeleton = true});
    assert_true(!file->initializers[0].data && !file->initializers[2].data);
    assert_memory_equal(file->initializers[1].data, &constants[0], 8);
    assert_memory_equal(file->nodes[0].attributes[0].tensor.data, &constants[1], 8);
    onnx_free(file);
    text_free(&skeleton);
}

static Status charge_to(void *room, size_t bytes) {
    if (bytes > *(size_t *)room) return fail(STATUS_OUT_OF_MEMORY, "no room");
    *(size_t *)room -= bytes;
    return STATUS_OK;
}

static Status read_within(const Text *bytes, size_t room) {
    OnnxFile *file = NULL;
    const Status status =
        onnx_read(&(OnnxSource){{bytes->data, bytes->size}}, (Meter){charge_to, &room}, &file);
    onnx_free(file);
    return status;
}

TEST(the_meter_is_asked_before_a_file_expands) {
    enum { COUNT = 100000, ROOM = 1 << 20 };
    // Empty attributes expand within protobuf-c, and empty inputs in our own list.
    for (int in_node = 0; in_node < 2; in_node++) {
        Text graph = {0};
        for (int i = 0; i < COUNT; i++)
            protobuf_append_bytes(&graph, in_node ? NODE_ATTRIBUTE : GRAPH_INPUT, "", 0);
        if (in_node) protobuf_wrap(&graph, 0, GRAPH_NODE);
        Text bytes = model_file(&graph, 20);
        assert_int_equal(read_within(&bytes, ROOM), STATUS_OUT_OF_MEMORY);
        text_free(&bytes);
    }
    static const char zeros[4 * ROOM];
    Text graph = {0};
    graph_initializer(&graph, "w", DATATYPE_FP32, "1024,1024", zeros);
    for (int i = 0; i < 1000; i++) graph_node(&graph, "Softmax", "x", "y", "axis=1");
    Text bytes = model_file(&graph, 20);
    assert_ok(read_within(&bytes, ROOM));
    text_free(&bytes);

    for (int i = 0; i <= MAX_ONNX_ITEMS; i++) protobuf_append_bytes(&graph, GRAPH_NODE, "", 0);
    expect_graph_refusal(&graph, STATUS_BAD_DATA, "1048577 nodes, and the limit is 1048576");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_graph_is_read_and_its_weights_are_borrowed),
        cmocka_unit_test(listed_numbers_become_bytes),
        cmocka_unit_test(other_files_are_named),
        cmocka_unit_test(a_file_that_is_cut_off_anywhere_says_so),
        cmocka_unit_test(nested_graphs_are_not_entered),
        cmocka_unit_test(names_must_be_text),
        cmocka_unit_test(sparse_initializers_and_called_functions_are_unsupported),
        cmocka_unit_test(external_data_is_found_by_name_and_checked),
        cmocka_unit_test(locations_stay_in_the_folder),
        cmocka_unit_test(a_skeleton_has_all_but_the_weights),
        cmocka_unit_test(the_meter_is_asked_before_a_file_expands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
