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

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(every_form_of_file_is_read),
        api_test(a_bad_file_stores_nothing),
        api_test(an_optimizers_state_goes_out_and_comes_back),
        api_test(state_that_does_not_fit_is_refused),
    };
    return run_api_tests(tests);
}
