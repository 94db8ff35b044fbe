// Whatever a tenant makes the host hold is charged, refused past a limit, and given back.
#include "tests/api/api.h"
#include "tests/api/bulk.h"
#include "tests/api/wire.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { MIB = 1 << 20, NAMES_AT_ONCE = 500 };

#define CHUNKED "Transfer-Encoding: chunked"
#define NOTHING_USED "{'memory':{'used':0},'host_memory':{'used':0}}"

static json_int_t host_used(void) {
    return number_from("GET /v2", "host_memory", "used");
}

// A sanitizer and a GPU's driver take much of their own.
static void expect_peak_within(long limit_mib) {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    if (strcmp(test_device(), "cpu") != 0) return;
    const char *kib = shell("sed -n s/VmHWM://p /proc/%d/status", tensord.pid);
    assert_in_range(strtol(kib, NULL, 10) >> 10, 1, limit_mib * 5 / 4 + 100);
#else
    (void)limit_mib;
#endif
}

static Text repeated(const char *start, const char *item, size_t count, const char *end) {
    Text text = {0};
    text_append_string(&text, start);
    for (size_t i = 0; i < count; i++) text_printf(&text, ",%s", item);
    text_append_string(&text, end);
    return text;
}

// A safetensors file of empty tensors with long names.
static Text many_names(void) {
    Text file = {0};
    text_printf(&file, "%8s", "");
    for (int i = 0; i < NAMES_AT_ONCE; i++)
        text_printf(&file, "%c\"%0240d\":{\"dtype\":\"U8\",\"shape\":[0],\"data_offsets\":[0,0]}",
                    i == 0 ? '{' : ',', i);
    text_append_string(&file, "}");
    memcpy(file.data, &(uint64_t){file.size - 8}, 8);
    return file;
}

static long status_of(const Request *request) {
    return client_send(&client, request)->status;
}

// Returns how many tensors it took.
static size_t fill_with_names(void) {
    Text file = many_names();
    size_t count = 0;
    while (status_of(&(Request){format("POST /v2/tensors?prefix=%zu-", count), .bytes = file.data,
                                .size = file.size}) == 200)
        assert_true((count += NAMES_AT_ONCE) < 100000);
    while (status_of(&(Request){format("PUT /v2/tensors/%0240zu?shape=0&fill=0", count)}) == 200)
        assert_true(++count < 100000);
    assert_int_equal(client.reply.status, 507);
    assert_non_null(strstr(client.reply.body.data, "--host-memory-limit"));
    text_free(&file);
    return count;
}

static size_t count_listed(void) {
    return json_array_size(json_object_get(expect("GET /v2/tensors")->json, "tensors"));
}

TEST(a_tenant_full_of_names_can_list_read_delete_and_restart) {
    const char *options =
        strdupa(format("--host-memory-limit 4M --state-dir %s/s", scratch_folder));
    api_start(options);
    put_tensor("w", "[1,2]");
    expect("PUT /v2/optimizers/opt", "{'params':['w']}");
    const size_t count = 1 + fill_with_names();
    for (int start = 0; start < 2; start++) {
        assert_int_equal(count_listed(), count);
        expect("GET /v2/tensors?format=safetensors");
        expect_tensor("w", "[1,2]");
        assert_int_equal(status_of(&(Request){"GET /v2/tensors/absent"}), 404);
        assert_int_equal(status_of(&(Request){"DELETE /v2/tensors/absent"}), 404);
        api_start(options);
    }
    api_start(format("%s --host-memory-limit 1M", options));
    assert_int_equal(count_listed(), count);
    assert_int_equal(status_of(&(Request){"PUT /v2/tensors/more", "[1]"}), 507);
    expect("DELETE /v2/optimizers/opt", .headers = {"Idempotency-Key: k"});
    expect("DELETE /v2/optimizers/opt", .headers = {"Idempotency-Key: k"});
    expect("DELETE /v2/tensors/w");
}

TEST(unread_listings_are_counted_and_refused) {
    api_start("--memory-limit 1M");
    const size_t count = fill_with_names();
    const json_int_t used = host_used();
    int readers[40];
    size_t served = 0;
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        readers[i] = wire_request("GET /v2/tensors", "");
        const int status = wire_status(readers[i]);
        if (status != 507) assert_int_equal(status, 200);
        served += status == 200;
    }
    // The kernel's buffers may take a whole listing, which then costs the daemon nothing.
    if (served < COUNT_OF(readers)) assert_true(host_used() > used + MIB);
    expect_peak_within(33);
    for (size_t i = 0; i < COUNT_OF(readers); i++) close(readers[i]);
    for (int attempts = 0; host_used() != used;) assert_true(retry(&attempts));
    assert_int_equal(count_listed(), count);
}

TEST(a_json_tree_is_refused_while_it_is_built) {
    api_start("--memory-limit 16M");
    Text objects = repeated("{'inputs':[{}", "{}", 500000, "]}");
    expect(INFER("relu"), objects.data, "507 out_of_memory: --host-memory-limit");
    expect("PUT /v2/tensors/t", objects.data, "507");
    expect("PUT /v2/optimizers/opt", objects.data, "507");
    text_free(&objects);
    // The scanner takes this for numbers, so its values are not counted.
    Text hidden = repeated("{'inputs':[1", "{}", 2000000, "]}");
    expect(INFER("relu"), hidden.data, "400");
    text_free(&hidden);
    expect_peak_within(16);
    expect("GET /v2", NULL, NOTHING_USED);
}

TEST(a_body_of_unknown_length_is_held_within_the_host_limit) {
    api_start("--memory-limit 64M --host-memory-limit 4M");
    char *bytes = patterned_bytes(6UL * MIB);
    expect("PUT /v2/tensors/t?format=raw", NULL, "507: --host-memory-limit", bytes, 6UL * MIB,
           {CHUNKED});
    expect("GET /v2", NULL, NOTHING_USED);
    expect("PUT /v2/tensors/t?format=raw", .bytes = bytes, .size = MIB, .headers = {CHUNKED});
    expect_tensor_bytes("t", bytes, MIB);
    free(bytes);
}

static void expect_charge(const char *line, const char *json, json_int_t least) {
    const json_int_t before = host_used();
    expect(line, json);
    assert_true(host_used() >= before + least);
}

TEST(each_stored_thing_is_charged_until_it_is_deleted) {
    api_start("");
    expect_charge(format("PUT /v2/tensors/%0200d?shape=0&fill=0", 0), NULL, 200);
    expect_charge("PUT /v2/tensors/w", "[1]", 100);
    expect_charge("PUT /v2/optimizers/opt", "{'params':['w'],'algorithm':'sgd','accumulate':9}",
                  100);
    for (int i = 0; i < 3; i++)
        expect_charge("POST /v2/optimizers/opt/step",
                      format("{'inputs':{'w':[1]},'parameters':{'worker':'%0200d'}}", i), 200);
    expect_charge("PUT /v2/models/m", "{'steps':[{'op':'relu','inputs':{'x':'w'}}]}", 100);
    assert_true(metric("host_memory_used_bytes") == (double)host_used());
    expect("DELETE /v2/models/m");
    expect("DELETE /v2/optimizers/opt");
    expect("DELETE /v2/tensors/w");
    expect(format("DELETE /v2/tensors/%0200d", 0));
    expect("GET /v2", NULL, NOTHING_USED);
}

TEST(one_tenants_host_memory_is_not_anothers) {
    static const char entry[] =
        "printf '{\"name\":\"%s\",\"token_sha256\":\"%.64s\",\"%s\":\"1M\"}'";
    shell("{ echo '{\"tenants\":['; %s a \"$(printf a | sha256sum)\" host_memory_limit; echo ,; "
          "%s b \"$(printf b | sha256sum)\" memory_limit; echo ']}'; } >tenants",
          entry, entry);
    api_start(format("--tenants %s/tenants", scratch_folder));
    Text file = many_names();
    const Request upload = {"POST /v2/tensors", .bytes = file.data, .size = file.size};
    client.token = "a";
    expect(upload.line, NULL, "507: \"host_memory_limit\"", upload.bytes, upload.size);
    expect("GET /v2", NULL, "{'host_memory':{'used':0,'limit':1048576}}");
    client.token = "b";
    expect_reply(&upload);
    expect("GET /v2", NULL, "{'host_memory':{'limit':34603008}}");
    text_free(&file);
}

// Each connection has a thread, and so an arena of malloc's, in which small tensors pin the rest.
TEST(what_one_connection_frees_serves_the_next) {
    api_start("--memory-limit 64M");
    Client clients[8] = {0};
    for (size_t c = 0; c < COUNT_OF(clients); c++) {
        clients[c].port = tensord.port;
        for (int i = 0; i < 2 * 50; i++) {
            const char *line =
                i % 2 ? format("PUT /v2/tensors/%zu-%d?shape=1000&fill=1", c, i)
                      : format("PUT /v2/tensors/%d?shape=%zu&fill=1", i / 2, 130000 + 20000 * c);
            assert_int_equal(client_send(&clients[c], &(Request){line})->status, 200);
        }
        for (int i = 0; i < 50; i++) expect(format("DELETE /v2/tensors/%d", i));
    }
    expect_peak_within(64);
    for (size_t c = 0; c < COUNT_OF(clients); c++) client_close(&clients[c]);
}

typedef struct {
    Text objects;
    Text names;
    char *bytes;
    atomic_uint clients;
    atomic_uint served;
    atomic_uint refused;
} Load;

static void *send_mixed(void *context) {
    Load *load = context;
    const unsigned number = load->clients++;
    Client own = {.port = tensord.port};
    for (unsigned i = number; i < number + 12; i++) {
        const char *put = format("PUT /v2/tensors/%u?format=raw", number);
        const size_t size = (size_t)(i * 37 % 64 + 1) << 16;
        const Request requests[] = {
            {put, .bytes = load->bytes, .size = size},
            {INFER("relu"), .bytes = load->objects.data, .size = load->objects.size},
            {put, .bytes = load->bytes, .size = size, .headers = {CHUNKED}},
            {format("POST /v2/tensors?prefix=%u", i % 4), NULL, NULL, load->names.data,
             load->names.size},
            {"HEAD /v2/tensors"},
            {format("DELETE /v2/tensors/%u", number)},
        };
        const long status = client_send(&own, &requests[i % COUNT_OF(requests)])->status;
        load->served += status == 200;
        load->refused += status == 507;
    }
    client_close(&own);
    return NULL;
}

TEST(a_mixed_load_stays_near_the_limit) {
    api_start("--host-memory-limit 64M");
    Load load = {repeated("{\"inputs\":[{}", "{}", 50000, "]}"), many_names(),
                 patterned_bytes(4UL * MIB)};
    pthread_t threads[64];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, send_mixed, &load), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
    assert_true(load.served > 0 && load.refused > 0);
    expect_peak_within(64);
    api_set_up(&(void *){"--host-memory-limit 64M"});
    eventually("GET /v2", NULL, NOTHING_USED);
    text_free(&load.objects);
    text_free(&load.names);
    free(load.bytes);
}

int main(void) {
    allow_many_locks();
    const struct CMUnitTest tests[] = {
        api_test_alone(a_tenant_full_of_names_can_list_read_delete_and_restart),
        api_test_alone(unread_listings_are_counted_and_refused),
        api_test_alone(a_json_tree_is_refused_while_it_is_built),
        api_test_alone(a_body_of_unknown_length_is_held_within_the_host_limit),
        api_test_alone(each_stored_thing_is_charged_until_it_is_deleted),
        api_test_alone(one_tenants_host_memory_is_not_anothers),
        api_test_alone(what_one_connection_frees_serves_the_next),
        api_test_alone(a_mixed_load_stays_near_the_limit),
    };
    return run_api_tests(tests);
}
