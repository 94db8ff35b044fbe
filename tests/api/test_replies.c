// Replies of many parts, and replies to requests that leave little of the connection's memory.
#include "tests/api/api.h"
#include "tests/api/bulk.h"
#include "tests/api/wire.h"

#include "protocol/safetensors.h"

#include <sys/socket.h>
#include <unistd.h>

#define DOWNLOAD "GET /v2/tensors?format=safetensors"

// Stores t00000, t00001 and so on, and returns their file.
static Text upload(size_t count, size_t bytes) {
    Text file = {0};
    SafetensorsWriter writer = safetensors_begin(&file, NULL);
    for (size_t i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "t%05zu", i);
        safetensors_add(&writer, name, DATATYPE_UINT8, &(Shape){.rank = 1, .dims = {bytes}});
    }
    assert_int_equal(safetensors_end(&writer), STATUS_OK);
    char *data = patterned_bytes(count * bytes);
    text_append(&file, data, count * bytes);
    free(data);
    expect("POST /v2/tensors", NULL, NULL, file.data, file.size);
    return file;
}

TEST(a_file_of_any_number_of_tensors_comes_back) {
    static const size_t cases[][2] = {{6, 70000}, {7, 70000}, {8, 70000}, {10000, 1024}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Text file = upload(cases[i][0], cases[i][1]);
        const Text *body = &expect(DOWNLOAD)->body;
        assert_int_equal(body->size, file.size);
        assert_memory_equal(body->data, file.data, file.size);
        text_free(&file);
    }
}

TEST(ten_thousand_binary_outputs_come_back) {
    enum { COUNT = 10000, BYTES = 1024 };
    Text file = upload(COUNT, BYTES);
    Text request = {0};
    text_append_string(
        &request, "{\"steps\":[{\"op\":\"relu\",\"inputs\":{\"x\":[1]},\"outputs\":{\"y\":\"y\"}}],"
                  "\"parameters\":{\"binary_data_output\":true},\"outputs\":[");
    for (int i = 0; i < COUNT; i++) text_printf(&request, "%s\"t%05d\"", i ? "," : "", i);
    text_append_string(&request, "]}");
    const size_t bytes = (size_t)COUNT * BYTES;
    expect_binary(expect("POST /v2/run", NULL, NULL, request.data, request.size),
                  file.data + file.size - bytes, bytes);
    text_free(&request);
    text_free(&file);
}

// Returns the status, or 0 if the connection was closed.
static int download_with_padding(int padding) {
    Text head = {0};
    text_printf(&head,
                DOWNLOAD " HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\nPad: %0*d\r\n\r\n",
                padding, 0);
    const int socket = wire_connect();
    send(socket, head.data, head.size, MSG_NOSIGNAL);
    const int status = wire_status(socket);
    size_t received = 0;
    for (ssize_t count = 0; (count = recv(socket, head.data, head.size, 0)) > 0;)
        received += (size_t)count;
    if (status == 200) assert_true(received > (size_t)7 * 70000);
    close(socket);
    text_free(&head);
    return status;
}

TEST(headers_that_nearly_fill_the_connections_memory_do_no_harm) {
    enum { MEMORY = 128 << 10 };
    static const size_t counts[] = {7, 40};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        Text file = upload(counts[i], 70000);
        text_free(&file);
        assert_int_equal(download_with_padding(MEMORY - 2048), 200);
        for (int padding = MEMORY - 2048; padding < MEMORY; padding += 16)
            download_with_padding(padding);
        assert_int_equal(download_with_padding(1), 200);
    }
}

int main(void) {
    allow_many_locks();
    const struct CMUnitTest tests[] = {
        api_test(a_file_of_any_number_of_tensors_comes_back),
        api_test(ten_thousand_binary_outputs_come_back),
        api_test(headers_that_nearly_fill_the_connections_memory_do_no_harm),
    };
    return run_api_tests(tests);
}
