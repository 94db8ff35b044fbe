// Tensors in stripes, in chunks and compressed, and those that expire.
#include "tests/api/api.h"

#include <zlib.h>

#define W "/v2/tensors/w"
#define RAW_UPLOAD "PUT " W "?format=raw&datatype=UINT8"
#define CHUNKED "Transfer-Encoding: chunked"
#define GZIP "Content-Encoding: gzip"

enum { SIZE = (3 << 20) + 5, ZLIB_WINDOW = 15, GZIP_WINDOW = 31 };

static Text deflated(const void *bytes, size_t size, int window) {
    z_stream stream = {.next_in = (Bytef *)bytes, .avail_in = (uInt)size};
    assert_int_equal(deflateInit2(&stream, 1, Z_DEFLATED, window, 8, Z_DEFAULT_STRATEGY), Z_OK);
    Text text = {0};
    stream.avail_out = (uInt)deflateBound(&stream, size);
    stream.next_out = (Bytef *)text_reserve(&text, stream.avail_out);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    text_commit(&text, stream.total_out);
    deflateEnd(&stream);
    return text;
}

TEST(a_striped_upload_is_published_by_move) {
    enum { STRIPE = SIZE / 3 + 1 };
    char *bytes = patterned_bytes(SIZE);
    put_tensor("w", "[1]");
    expect(format("PUT /v2/tensors/part?datatype=UINT8&shape=%d&fill=0", SIZE));
    for (size_t stripe = 3; stripe-- > 0;) {
        const size_t offset = stripe * STRIPE;
        expect(format("PATCH /v2/tensors/part?offset=%zu", offset), .bytes = bytes + offset,
               min_size(STRIPE, SIZE - offset));
    }
    expect_tensor("w", "[1]");
    expect("POST /v2/tensors/part/move", "{'to':'w'}");
    expect("GET /v2/tensors", NULL, "{'tensors':[{'name':'w','datatype':'UINT8'}]}");
    expect_tensor_bytes("w", bytes, SIZE);
    free(bytes);
}

TEST(a_patch_must_lie_within_the_tensor) {
    expect(RAW_UPLOAD, "abcd");
    expect("PATCH " W "?offset=3", "xy", "416 bad_range");
    expect("PATCH " W "?offset=3", "xy", "416 bad_range", .headers = {CHUNKED});
    expect("PATCH " W "?offset=9223372036854775807", "xy", "416 bad_range");
    expect("PATCH " W "?offset=-1", "xy", "400: offset");
    expect("PATCH " W "?offset=0", "xy", "412", .headers = {"If-Match: \"stale\""});
    expect("PATCH /v2/tensors/absent?offset=0", "xy", "404 not_found");
    expect("PATCH " W "?offset=2", "xy");
    expect_tensor_bytes("w", "abxy", 4);
}

TEST(ranges) {
    static const char *const ranges[][3] = {{"1-2", "bc", "bytes 1-2/6"},
                                            {"4-", "ef", "bytes 4-5/6"},
                                            {"-1", "f", "bytes 5-5/6"},
                                            {"3-99", "def", "bytes 3-5/6"}};
    expect(RAW_UPLOAD, "abcdef");
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        const Reply *reply = expect("GET " W "?format=raw", NULL, "206",
                                    .headers = {format("Range: bytes=%s", ranges[i][0])});
        assert_string_equal(reply->body.data, ranges[i][1]);
        expect_header(reply, "Content-Range", ranges[i][2]);
    }
    expect("GET " W "?format=raw", NULL, "416 bad_range", .headers = {"Range: bytes=6-"});
}

TEST(a_stripe_of_another_version_is_refused) {
    expect(RAW_UPLOAD, "abcdef");
    const char *version = format("If-Match: %s", reply_header(expect("HEAD " W), "ETag"));
    expect("GET " W "?format=raw", NULL, "206", .headers = {version, "Range: bytes=0-2"});
    expect("PATCH " W "?offset=0", "x");
    expect("GET " W "?format=raw", NULL, "412", .headers = {version, "Range: bytes=3-5"});
}

TEST(move_respects_an_optimizers_parameters) {
    put_tensor("w", "[1,1]");
    put_tensor("same", "[5,5]");
    put_tensor("longer", "[1,2,3]");
    expect("PUT /v2/optimizers/opt", "{'params':['w'],'lr':0.1}");
    expect("POST " W "/move", "{'to':'elsewhere'}", "409 conflict");
    expect("POST /v2/tensors/longer/move", "{'to':'w'}", "409 conflict");
    expect("POST /v2/tensors/absent/move", "{'to':'w'}", "404 not_found: absent");
    expect("POST /v2/tensors/same/move", "{}", "400: to");
    expect("POST /v2/tensors/same/move", "{'to':''}", "400 bad_name");
    expect("POST /v2/tensors/same/move", "{'to':'same'}");
    expect("POST /v2/tensors/same/move", "{'to':'w'}");
    expect("POST /v2/optimizers/opt/step", "{'inputs':{'w':[1,1]}}");
    expect_tensor("w", "[4.9,4.9]");
}

TEST(an_unused_tensor_expires_unless_held_moved_or_replaced) {
    const char *names[] = {"held", "part", "replaced", "w"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        expect(format("PUT /v2/tensors/%s?ttl=2", names[i]), "[1]");
        if (i == 0) expect("PUT /v2/optimizers/opt", "{'params':['held']}");
        if (i == 1) expect("POST /v2/tensors/part/move", "{'to':'moved'}");
        if (i == 2) put_tensor("replaced", "[2]");
    }
    eventually("GET /v2/tensors", NULL,
               "{'tensors':[{'name':'held'},{'name':'moved'},{'name':'replaced'}]}");
    expect("PUT " W "?ttl=-1", "[1]", "400: ttl");
    expect("PUT " W "?ttl=soon", "[1]", "400: ttl");
}

TEST(reading_a_tensor_keeps_it) {
    expect("PUT " W "?ttl=2", "[1]");
    expect("PUT /v2/tensors/clock?ttl=3", "[1]");
    for (int attempts = 0; retry(&attempts);) {
        expect(INFER("relu"), "{'inputs':{'x':'w'}}");
        if (!strstr(expect("GET /v2/tensors")->body.data, "clock")) break;
    }
    expect("GET /v2/tensors", NULL, "{'tensors':[{'name':'w'}]}");
}

TEST(chunked_bodies) {
    char *bytes = patterned_bytes(SIZE);
    expect(RAW_UPLOAD, NULL, format("{'shape':[%d]}", SIZE), bytes, SIZE, {CHUNKED});
    expect_tensor_bytes("w", bytes, SIZE);
    expect(RAW_UPLOAD "&shape=5", NULL, "400", bytes, 6, {CHUNKED});
    expect(RAW_UPLOAD "&shape=5", NULL, "400", bytes, 4, {CHUNKED});
    free(bytes);
    expect(INFER("relu"), "{'inputs':{'x':[-1,1]}}", "{'outputs':[{'data':[0,1]}]}",
           .headers = {CHUNKED});
    static const float x[] = {-1, 1};
    expect_binary(expect(INFER("relu"), BYTES(x), {CHUNKED, RAW_INPUT}), (float[]){0, 1}, 8);
}

TEST(compressed_bodies) {
    char *bytes = patterned_bytes(SIZE);
    Text gzip = deflated(bytes, SIZE, GZIP_WINDOW);
    expect(RAW_UPLOAD, .bytes = gzip.data, gzip.size, {GZIP});
    expect_tensor_bytes("w", bytes, SIZE);
    Text zlib = deflated("[1,2]", 5, ZLIB_WINDOW);
    expect("PUT " W, .bytes = zlib.data, zlib.size, {"Content-Encoding: deflate", CHUNKED});
    expect_tensor("w", "[1,2]");

    expect(RAW_UPLOAD, NULL, "400", gzip.data, gzip.size - 1, {GZIP});
    gzip.data[gzip.size - 6] ^= 1; // its checksum
    expect(RAW_UPLOAD, NULL, "400", gzip.data, gzip.size, {GZIP});
    expect("PUT " W, "[1]", "400", .headers = {GZIP});
    expect("PUT " W, "[1]", "415 unknown_encoding: br", .headers = {"Content-Encoding: br"});
    text_free(&gzip);
    text_free(&zlib);
    free(bytes);
}

TEST(limits_count_uncompressed_bytes) {
    static char spaces[2 << 20];
    memset(spaces, ' ', sizeof spaces);
    Text gzip = deflated(spaces, sizeof spaces, GZIP_WINDOW);
    expect(RAW_UPLOAD, NULL, "413 too_large: max-body", gzip.data, gzip.size, {GZIP});
    expect(INFER("relu"), NULL, "413 too_large: max-json", gzip.data, gzip.size, {GZIP});
    text_free(&gzip);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(a_striped_upload_is_published_by_move),
        api_test(a_patch_must_lie_within_the_tensor),
        api_test(ranges),
        api_test(a_stripe_of_another_version_is_refused),
        api_test(move_respects_an_optimizers_parameters),
        api_test(an_unused_tensor_expires_unless_held_moved_or_replaced),
        api_test(reading_a_tensor_keeps_it),
        api_test(chunked_bodies),
        api_test(compressed_bodies),
        api_test_with(limits_count_uncompressed_bytes, "--max-body 1M --max-json 64K"),
    };
    return run_api_tests(tests);
}
