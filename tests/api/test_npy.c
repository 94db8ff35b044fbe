#include "tests/api/api.h"

#define PUT "PUT /v2/tensors/w"
#define LITERAL(descr, fortran, shape)                                                             \
    "{'descr': '" descr "', 'fortran_order': " #fortran ", 'shape': " shape ", }"

static const int16_t rows[] = {1, 2, 3, 4, 5, 6};
static const int16_t columns[] = {1, 4, 2, 5, 3, 6};
static const uint8_t big_endian[] = {0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6};
static const uint8_t big_endian_columns[] = {0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6};

typedef struct {
    uint8_t version;
    const char *literal;
    const void *data;
    size_t size;
} NpyFile;

static void put_npy(const char *line, NpyFile file, const char *expected) {
    const uint32_t length = (uint32_t)strlen(file.literal) + 1;
    Text bytes = {0};
    text_printf(&bytes, "\x93NUMPY%c%c", file.version, 0);
    text_append(&bytes, &length, file.version == 1 ? 2 : 4);
    text_printf(&bytes, "%s\n", file.literal);
    text_append(&bytes, file.data, file.size);
    expect(line, NULL, expected, bytes.data, bytes.size);
    text_free(&bytes);
}

TEST(each_way_to_save_a_matrix) {
    static const NpyFile files[] = {
        {1, LITERAL("<i2", False, "(2, 3)"), rows, 12},
        {2, LITERAL("<i2", False, "(2, 3)"), rows, 12},
        {3, LITERAL("<i2", False, "(2, 3)"), rows, 12},
        {1, LITERAL("<i2", False, "(2L, 3L)"), rows, 12},
        {1, LITERAL("<i2", True, "(2, 3)"), columns, 12},
        {1, LITERAL(">i2", False, "(2, 3)"), big_endian, 12},
        {1, LITERAL(">i2", True, "(2, 3)"), big_endian_columns, 12},
        {1, "{\"shape\":(2,3,),\"fortran_order\":False,\"descr\":\"<i2\"}    ", rows, 12},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        put_npy(PUT, files[i], "{'datatype':'INT16','shape':[2,3]}");
        expect_tensor("w", "[1,2,3,4,5,6]");
    }
}

TEST(vectors_scalars_and_empty_arrays) {
    put_npy(PUT "?format=npy", (NpyFile){1, LITERAL("<i2", False, "(3,)"), rows, 6},
            "{'shape':[3]}");
    put_npy(PUT, (NpyFile){1, LITERAL("|b1", False, "()"), rows, 1}, "{'shape':[]}");
    expect_tensor("w", "[true]");
    put_npy(PUT, (NpyFile){1, LITERAL("<f8", True, "(0, 3)"), rows, 0}, "{'shape':[0,3]}");
}

TEST(bfloat16_needs_its_datatype) {
    const NpyFile file = {1, LITERAL("<V2", False, "(1,)"), "\xC0\x3F", 2};
    put_npy(PUT, file, "400 bad_datatype: datatype=BF16");
    put_npy(PUT "?datatype=BF16", file, "{'datatype':'BF16'}");
    expect_tensor("w", "[1.5]");
}

TEST(a_download_is_what_numpy_saves) {
    expect(PUT "?format=raw&datatype=INT16&shape=6", BYTES(rows));
    const Reply *reply = expect("GET /v2/tensors/w?format=npy");
    const char *header = format("\x93NUMPY\1_\x76_%-117s\n", LITERAL("<i2", False, "(6,)"));
    char file[128 + sizeof rows];
    memcpy(mempcpy(file, header, 128), rows, sizeof rows);
    file[7] = file[9] = 0;
    expect_binary(reply, file, sizeof file);
}

TEST(a_large_transposed_matrix) {
    enum { HEIGHT = 1201, WIDTH = 1003 };
    char *saved = patterned_bytes((size_t)HEIGHT * WIDTH);
    static char matrix[HEIGHT][WIDTH];
    for (size_t i = 0; i < (size_t)HEIGHT * WIDTH; i++) matrix[i % HEIGHT][i / HEIGHT] = saved[i];
    put_npy(PUT, (NpyFile){1, LITERAL("|u1", True, "(1201, 1003)"), saved, sizeof matrix}, NULL);
    expect_tensor_bytes("w", matrix, sizeof matrix);
    free(saved);
}

TEST(bad_files_are_refused) {
    static const struct {
        NpyFile file;
        const char *refusal;
    } files[] = {
        {{1, LITERAL("|O", False, "(1,)"), rows, 8}, "400 bad_datatype: object"},
        {{1, "{'descr': [('a', '<i2')], 'fortran_order': False, 'shape': (1,)}", rows, 2},
         "400 bad_datatype: structured"},
        {{1, LITERAL("<c8", False, "(1,)"), rows, 8}, "400 bad_datatype: c8"},
        {{4, LITERAL("<i2", False, "(6,)"), rows, 12}, "400 bad_data: version 4"},
        {{1, LITERAL("<i2", False, "(-1,)"), rows, 12}, "400 bad_shape"},
        {{1, LITERAL("<i2", False, "(7,)"), rows, 12}, "400"},
        {{1, LITERAL("<i2", False, "(5,)"), rows, 12}, "400"},
        {{1, LITERAL(">i2", True, "(3, 3)"), rows, 12}, "400"},
        {{1, "{'descr': '<i2'}", rows, 12}, "400 bad_data: fortran_order"},
    };
    put_tensor("w", "[7]");
    for (size_t i = 0; i < COUNT_OF(files); i++) put_npy(PUT, files[i].file, files[i].refusal);
    const NpyFile good = {1, LITERAL("<i2", False, "(6,)"), rows, 12};
    put_npy(PUT "?datatype=FP32", good, "400 bad_datatype: INT16");
    put_npy(PUT "?shape=5", good, "400: shape");
    expect(PUT, "\x93NUMPY\1", "400");
    expect(PUT "?format=npy", "[1,2,3,4,5,6,7,8]", "400: .npy");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(each_way_to_save_a_matrix),   api_test(vectors_scalars_and_empty_arrays),
        api_test(bfloat16_needs_its_datatype), api_test(a_download_is_what_numpy_saves),
        api_test(a_large_transposed_matrix),   api_test(bad_files_are_refused),
    };
    return run_api_tests(tests);
}
