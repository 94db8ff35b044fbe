#include "tests/api/api.h"

#include <stdio.h>

#define W "/v2/tensors/w"
#define OCTETS "Content-Type: application/octet-stream"

static const int16_t shorts[] = {1, -2, 3, -4, 5, -6};

TEST(put_get_replace_delete) {
    expect("PUT " W, "[[1,2,3],[4,5,6]]",
           "{'name':'w','datatype':'FP32','shape':[2,3],'bytes':24}");
    expect("GET " W, NULL, "{'name':'w','datatype':'FP32','shape':[2,3],'data':[1,2,3,4,5,6]}");
    expect("PUT " W, "{'datatype':'int8','shape':[1,1],'data':[7]}", "{'bytes':1}");
    expect("GET " W, NULL, "{'datatype':'INT8','shape':[1,1],'data':[7]}");
    expect("DELETE " W);
    expect("GET " W, NULL, "404 not_found: 'w'");
    expect("HEAD " W, NULL, "404");
    expect("DELETE " W, NULL, "404 not_found: 'w'");
}

TEST(scalars_empty_tensors_and_rank_8) {
    expect("PUT " W, "2.5", "{'shape':[],'bytes':4}");
    expect_tensor("w", "[2.5]");
    expect("PUT " W "?shape=0,3", "[]", "{'shape':[0,3],'bytes':0}");
    expect_tensor("w", "[]");
    expect_tensor_bytes("w", "", 0);
    expect("PUT " W, "[[[[[[[[1]]]]]]]]", "{'shape':[1,1,1,1,1,1,1,1]}");
}

TEST(each_datatype_keeps_its_extremes) {
    static const char *const tensors[][2] = {
        {"BOOL", "[true,false]"},
        {"UINT8", "[0,255]"},
        {"UINT16", "[0,65535]"},
        {"UINT32", "[0,4294967295]"},
        {"UINT64", "[0,18446744073709551615]"},
        {"INT8", "[-128,127]"},
        {"INT16", "[-32768,32767]"},
        {"INT32", "[-2147483648,2147483647]"},
        {"INT64", "[-9223372036854775808,9223372036854775807]"},
        {"FP16", "[65504,5.9604645e-08,\"NaN\"]"},
        {"BF16", "[3.3895314e+38,\"-Infinity\"]"},
        {"FP32", "[0.1,3.4028235e+38,1e-45,-0.0]"},
        {"FP64", "[0.1,1.7976931348623157e+308,5e-324]"},
    };
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        expect(format("PUT " W "?datatype=%s", tensors[i][0]), tensors[i][1]);
        const char *body = expect("GET " W)->body.data;
        if (!strstr(body, tensors[i][1])) report_unmet("%s came back as %s", tensors[i][1], body);
    }
}

TEST(raw_bytes) {
    expect("PUT " W "?format=raw&datatype=INT16", NULL, "{'shape':[6]}", BYTES(shorts));
    expect("PUT " W "?datatype=INT16&shape=2,3", NULL, "{'shape':[2,3]}", BYTES(shorts), {OCTETS});
    expect_tensor("w", "[1,-2,3,-4,5,-6]");
    const Reply *reply = expect("GET " W, .headers = {"Accept: application/octet-stream"});
    expect_binary(reply, shorts, sizeof shorts);
    reply = expect("HEAD " W "?format=raw");
    expect_header(reply, "Tensor-Datatype", "INT16");
    expect_header(reply, "Tensor-Shape", "2,3");
    expect_header(reply, "Content-Length", "12");
    // Without a datatype, the content type does not make it raw.
    expect("PUT " W, "[1]", "{'shape':[1]}", .headers = {OCTETS});
}

TEST(a_tensor_larger_than_any_buffer_survives_raw_and_json) {
    const size_t size = (5 << 20) + 8;
    char *bytes = patterned_bytes(size);
    expect("PUT " W "?format=raw&datatype=INT64", .bytes = bytes, size);
    expect_tensor_bytes("w", bytes, size);
    const Reply *reply = expect("GET " W);
    expect("PUT /v2/tensors/copy", .bytes = reply->body.data, reply->body.size);
    expect_tensor_bytes("copy", bytes, size);
    free(bytes);
}

TEST(fill) {
    expect("PUT " W "?shape=2,2&fill=0.5", NULL, "{'datatype':'FP32','bytes':16}");
    expect_tensor("w", "[0.5,0.5,0.5,0.5]");
    expect("PUT " W "?shape=3&fill=-7&datatype=INT8");
    expect_tensor("w", "[-7,-7,-7]");
    expect("PUT " W "?shape=1&fill=-Infinity&datatype=FP16");
    expect_tensor("w", "['-Infinity']");
}

TEST(the_list_is_sorted_and_filtered) {
    expect("GET /v2/tensors", NULL, "{'tensors':[]}");
    put_tensor("b.2", "[1,2]");
    put_tensor("a", "1");
    put_tensor("b.1", "[]");
    expect("GET /v2/tensors", NULL,
           "{'tensors':[{'name':'a'},{'name':'b.1'},"
           "{'name':'b.2','datatype':'FP32','shape':[2],'bytes':8}]}");
    expect("GET /v2/tensors?prefix=b.", NULL, "{'tensors':[{'name':'b.1'},{'name':'b.2'}]}");
}

TEST(a_name_is_any_text) {
    static const char *const names[][2] = {
        {"a%2Fb", "a/b"}, {"%2E%2E", ".."},      {"a+b%20c", "a+b c"},   {"%C3%A9", "é"},
        {"%2500", "%00"}, {"%22%5C", "\\'\\\\"}, {"a%2Fmove", "a/move"},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        expect(format("PUT /v2/tensors/%s", names[i][0]), format("%zu", i),
               format("{'name':'%s'}", names[i][1]));
        expect_tensor(names[i][0], format("[%zu]", i));
    }
    put_tensor(format("%0255d", 0), "1");
}

TEST(bad_names_are_refused) {
    put_tensor("a", "1");
    const char *names[] = {"a%00b", "a%0Ab", "%FF", "%C0%AF", "a%", "a%zz"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        expect(format("PUT /v2/tensors/%s", names[i]), "2", "400");
    expect(format("PUT /v2/tensors/%0256d", 0), "2", "400 bad_name: 255");
}

static void read_etag(char etag[static 64]) {
    snprintf(etag, 64, "%s", reply_header(expect("HEAD " W), "ETag"));
    assert_int_equal(etag[0], '"');
}

TEST(an_etag_is_never_reused) {
    const Request writes[] = {
        {"PUT " W, "[1]"},
        {"PUT " W, "[1]"},
        {INFER("relu"), "{'inputs':{'x':'w'},'parameters':{'store.y':'w'}}"},
        {"POST /v2/optimizers/opt/step", "{'inputs':{'w':[1]}}"},
        {"PUT " W, "[1]"},
    };
    char etags[COUNT_OF(writes)][64];
    for (size_t i = 0; i < COUNT_OF(writes); i++) {
        if (i == 1) expect("PUT /v2/optimizers/opt", "{'params':['w']}");
        if (i == 4) expect("DELETE /v2/optimizers/opt");
        if (i == 4) expect("DELETE " W);
        expect_reply(&writes[i]);
        read_etag(etags[i]);
        for (size_t earlier = 0; earlier < i; earlier++)
            assert_string_not_equal(etags[i], etags[earlier]);
    }
}

TEST(preconditions) {
    expect("PUT " W, "[1]", "412 precondition_failed", .headers = {"If-Match: *"});
    expect("PUT " W, "[1]", .headers = {"If-None-Match: *"});
    expect("PUT " W, "[2]", "412 precondition_failed", .headers = {"If-None-Match: *"});
    char etag[64];
    read_etag(etag);
    expect("GET " W, .headers = {format("If-Match: \"other\", %s", etag)});
    expect("PUT " W, "[3]", "412", .headers = {format("If-Match: W/%s", etag)});
    expect("PUT " W, "[3]", "412", .headers = {format("If-None-Match: W/%s", etag)});
    expect("PUT " W, "[3]", .headers = {format("If-Match: %s", etag)});
    expect("PUT " W, "[4]", "412", .headers = {format("If-Match: %s", etag)});
    expect("GET " W, NULL, "412", .headers = {format("If-Match: %s", etag)});
    expect("DELETE " W, NULL, "412", .headers = {format("If-Match: %s", etag)});
    expect_tensor("w", "[3]");
}

TEST(a_bad_upload_keeps_the_old_tensor) {
    static const Request uploads[] = {
        {"PUT " W, "", "400"},
        {"PUT " W, "[1,2", "400 bad_json"},
        {"PUT " W, "[1,2] 3", "400 bad_json"},
        {"PUT " W, "[1,,2]", "400 bad_data: element 1"},
        {"PUT " W, "[[1,2],[3]]", "400 bad_shape: ragged"},
        {"PUT " W, "{'values':[1]}", "400: data"},
        {"PUT " W, "PK\3\4", "400 bad_json: .npz"},
        {"PUT " W "?datatype=INT8", "[1,128]", "400 bad_data: element 1"},
        {"PUT " W "?datatype=INT32", "[1.5]", "400 bad_data: 1.5"},
        {"PUT " W "?datatype=FP16", "[70000]", "400 bad_data: FP16"},
        {"PUT " W "?datatype=complex64", "[1]", "400 bad_datatype: complex64"},
        {"PUT " W "?datatype=FP64", "{'datatype':'FP32','data':1}", "400 bad_datatype: FP64"},
        {"PUT " W "?shape=3", "[1,2]", "400 shape_mismatch: [3]"},
        {"PUT " W "?shape=2x3", "[1]", "400 bad_shape: 2x3"},
        {"PUT " W "?shape=-1&fill=0", NULL, "400 bad_shape: negative"},
        {"PUT " W "?shape=4294967296,4294967296&fill=0", NULL, "400 bad_shape"},
        {"PUT " W "?shape=1&fill=x", NULL, "400: fill"},
        {"PUT " W "?shape=1&fill=0", "[1]", "400: fill"},
        {"PUT " W "?format=csv", "1,2", "400: npy"},
        {"PUT " W "?dtype=FP32", "[1]", "400 bad_parameter: datatype"},
        {"PUT " W "?format=raw&datatype=FP64", NULL, "400", BYTES(shorts)},
        {"PUT " W "?format=raw&datatype=INT16&shape=5", NULL, "400", BYTES(shorts)},
        {"PUT " W "?format=raw&datatype=INT16&shape=7", NULL, "400", BYTES(shorts)},
        {"PUT " W, NULL, "400 bad_json: binary", BYTES(shorts)},
        {"GET " W "?format=csv", NULL, "400: npy"},
    };
    put_tensor("w", "[7]");
    for (size_t i = 0; i < COUNT_OF(uploads); i++) expect_reply(&uploads[i]);
    expect_tensor("w", "[7]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(put_get_replace_delete),
        api_test(scalars_empty_tensors_and_rank_8),
        api_test(each_datatype_keeps_its_extremes),
        api_test(raw_bytes),
        api_test(a_tensor_larger_than_any_buffer_survives_raw_and_json),
        api_test(fill),
        api_test(the_list_is_sorted_and_filtered),
        api_test(a_name_is_any_text),
        api_test(bad_names_are_refused),
        api_test(an_etag_is_never_reused),
        api_test(preconditions),
        api_test(a_bad_upload_keeps_the_old_tensor),
    };
    return run_api_tests(tests);
}
