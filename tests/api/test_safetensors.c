#include "tests/api/api.h"

#define STATE "/v2/optimizers/opt/state"
#define ENTRY(name, dtype, shape, from, to)                                                        \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" #from "," #to "]}"

static void send_file(const char *line, const char *header, const void *data, size_t bytes,
                      const char *expected) {
    const uint64_t length = strlen(header);
    Text file = {0};
    text_append(&file, &length, sizeof length);
    append_requoted(&file, header);
    text_append(&file, data, bytes);
    expect(line, NULL, expected, file.data, file.size);
    text_free(&file);
}

static void copy_over(const char *from, const char *to) {
    const Text *file = &expect(from)->body;
    expect(to, NULL, NULL, file->data, file->size);
}

TEST(every_form_of_file_is_read) {
    static const char data[] = {7, 0, 0, '\x80', '\x3F', 0, 0, 0, '\x40'};
    send_file("POST /v2/tensors?prefix=m.",
              "{" ENTRY("unaligned", "F32", "1,2", 1, 9) ",'__metadata__':{'a':'b'}," ENTRY(
                  "empty", "I64", "0", 1, 1) "," ENTRY("scalar", "U8", "", 0, 1) "}  ",
              data, sizeof data,
              "{'tensors':[{'name':'m.scalar'},{'name':'m.empty'},{'bytes':8}]}");
    copy_over("GET /v2/tensors?format=safetensors&prefix=m.", "POST /v2/tensors?prefix=again.");
    expect("GET /v2/tensors/again.m.unaligned", NULL, "{'shape':[1,2],'data':[1,2]}");
    expect("GET /v2/tensors/again.m.scalar", NULL, "{'datatype':'UINT8','shape':[],'data':[7]}");
    send_file("POST /v2/tensors", "{}", "", 0, "{'tensors':[]}");
}

TEST(a_bad_file_stores_nothing) {
    static const char data[16];
    static const char *const cases[][2] = {
        {"{" ENTRY("a", "F32", "1", 0, 4) "," ENTRY("b", "F32", "1", 8, 12) "}", "400: gap"},
        {"{" ENTRY("a", "F32", "2", 0, 8) "," ENTRY("b", "F32", "2", 4, 12) "}", "400: overlaps"},
        {"{" ENTRY("a", "F32", "4", 0, 16) "}", "400: 12 follow"},
        {"{" ENTRY("a", "F32", "2", 0, 12) "}", "400 shape_mismatch"},
        {"{" ENTRY("a", "F8_E4M3", "12", 0, 12) "}", "400 bad_datatype: F8_E4M3"},
        {"{" ENTRY("a", "F32", "1", 0, 4) "," ENTRY("", "F32", "2", 4, 12) "}", "400 bad_name"},
        {"{" ENTRY("a", "F32", "1", 0, 4) "," ENTRY("w", "F32", "2", 4, 12) "}", "409 conflict"},
    };
    put_tensor("w", "[1]");
    expect("PUT /v2/optimizers/opt", "{'params':['w']}");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        send_file("POST /v2/tensors", cases[i][0], data, 12, cases[i][1]);
    expect("POST /v2/tensors", "a,b\n1,2\n3,4\n", "400: CSV");
    expect("POST /v2/tensors", "PK\3\4 and so on", "400: zip");
    expect("POST /v2/tensors", "\x80\x04 and so on", "400: pickle");
    expect("POST /v2/tensors", "", "400: ends before");
}

TEST(an_optimizers_state_goes_out_and_comes_back) {
    static const char *const settings[] = {"'amsgrad':true",
                                           "'algorithm':'sgd','momentum':0.5,'dampening':0.5"};
    const char *step = "{'inputs':{'w.x':[3,-1],'b':[1]},'outputs':['w.x','b']}";
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        expect("PUT /v2/tensors/w.x?datatype=BF16", "[1,2]");
        put_tensor("b", "[0]");
        expect("PUT /v2/optimizers/opt", format("{'params':['w.x','b'],'lr':0.1,%s}", settings[i]));
        expect("POST /v2/optimizers/opt/step", "{'inputs':{'w.x':[1,5]}}");
        Text files[2] = {{0}};
        for (int k = 0; k < 2; k++) {
            const Text *body =
                &expect(k ? "GET " STATE : "GET /v2/tensors?format=safetensors")->body;
            text_append(&files[k], body->data, body->size);
        }
        const char *next = format("%s", expect("POST /v2/optimizers/opt/step", step)->body.data);
        expect("POST /v2/tensors", NULL, NULL, files[0].data, files[0].size);
        expect("PUT " STATE, NULL, "{'step':1}", files[1].data, files[1].size);
        assert_string_equal(expect("POST /v2/optimizers/opt/step", step)->body.data, next);
        expect("DELETE /v2/optimizers/opt");
        for (int k = 0; k < 2; k++) text_free(&files[k]);
    }
}

TEST(state_that_does_not_fit_is_refused) {
    static const char data[8];
    put_tensor("w", "[1,2]");
    put_tensor("other", "[1,2]");
    expect("PUT /v2/optimizers/opt", "{'params':['w']}");
    send_file("PUT " STATE, "{" ENTRY("w.exp_avg", "F32", "2", 0, 8) "}", data, 8,
              "400: needs step, exp_avg and");
    send_file("PUT " STATE, "{" ENTRY("w.exp_avg", "F64", "1", 0, 8) "}", data, 8,
              "400 shape_mismatch");
    send_file("PUT " STATE, "{" ENTRY("w.speed", "F32", "2", 0, 8) "}", data, 8,
              "400: unknown state");
    send_file("PUT " STATE, "{" ENTRY("other.step", "I64", "", 0, 8) "}", data, 8,
              "400: other.step");
    send_file("PUT " STATE, "{" ENTRY("w.step", "F64", "", 0, 8) "}", data, 8, "400: INT64");
    send_file("PUT " STATE, "{'__metadata__':{'step':'-1'}}", data, 0, "400: step");
    expect("GET /v2/optimizers/absent/state", NULL, "404");
}

static void send_metadata(const char *prefix, const char *metadata, const char *expected) {
    send_file(
        format("POST /v2/tensors?prefix=%s", prefix),
        format("{'__metadata__':%s," ENTRY("a", "U8", "", 0, 1) "," ENTRY("b", "U8", "", 1, 2) "}",
               metadata),
        "xy", 2, expected);
}

// `metadata` is NULL if there should be none.
static void expect_metadata(const char *prefix, const char *metadata) {
    const Text *file =
        &expect(format("GET /v2/tensors?format=safetensors&prefix=%s", prefix))->body;
    json_t *header = json_loadb(file->data + 8, file->size - 8, JSON_DISABLE_EOF_CHECK, NULL);
    assert_non_null(header);
    char *found =
        json_dumps(json_object_get(header, "__metadata__"), JSON_COMPACT | JSON_SORT_KEYS);
    Text wanted = {0};
    append_requoted(&wanted, metadata ? metadata : "none");
    assert_string_equal(found ? found : "none", wanted.data);
    text_free(&wanted);
    free(found);
    json_decref(header);
}

TEST(a_files_metadata_comes_back_also_after_a_restart) {
    const char *first = "{'':'NaN','format':'pt','note':'\\'\\n\u00e9','shard':'1'}";
    for (int start = 0; start < 3; start++) {
        api_start(format("--state-dir %s", scratch_folder));
        if (start == 0) {
            send_metadata("m.1.", first, NULL);
            send_metadata("m.2.", "{'format':'pt','shard':'2'}", NULL);
            send_metadata("plain.", "null", NULL);
        }
        expect_metadata("m.1.", first);
        expect_metadata("m.2.b", "{'format':'pt','shard':'2'}");
        expect_metadata("", "{'':'NaN','format':'pt','note':'\\'\\n\u00e9'}");
        expect_metadata("plain.", NULL);
        put_tensor("m.2.b", "[1]");
    }
}

TEST(metadata_stays_with_a_tensor_until_another_file_or_a_delete) {
    send_metadata("", "{'format':'pt'}", NULL);
    expect(INFER("relu"), "{'inputs':{'x':[1]},'parameters':{'store.y':'a'}}");
    put_tensor("temporary", "[2]");
    expect("POST /v2/tensors/temporary/move", "{'to':'a'}");
    expect("POST /v2/tensors/a/move", "{'to':'c'}");
    expect_metadata("c", "{'format':'pt'}");
    send_metadata("", "{'epoch':3}", "400 bad_data: epoch");
    send_metadata("", "'pt'", "400 bad_data: __metadata__");
    send_metadata("", "null", NULL);
    expect_metadata("b", NULL);
    expect("DELETE /v2/tensors/c");
    put_tensor("c", "[1]");
    expect_metadata("", NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(every_form_of_file_is_read),
        api_test(a_bad_file_stores_nothing),
        api_test(an_optimizers_state_goes_out_and_comes_back),
        api_test(state_that_does_not_fit_is_refused),
        api_test_alone(a_files_metadata_comes_back_also_after_a_restart),
        api_test(metadata_stays_with_a_tensor_until_another_file_or_a_delete),
    };
    return run_api_tests(tests);
}
