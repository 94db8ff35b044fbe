#include "clients/cli/results.h"

#include "clients/cli/files.h"
#include "clients/cli/output_file.h"
#include "clients/cli/table.h"
#include "protocol/element.h"
#include "protocol/npy.h"
#include "protocol/safetensors.h"
#include "protocol/tensor_json.h"

#include <stdio.h>
#include <string.h>

enum { SHOWN_ELEMENTS = 8 };

Status result_format(const Invocation *invocation, ResultFormat *format) {
    static const char *const suffixes[] = {[AS_JSON] = ".json",
                                           [AS_NPY] = ".npy",
                                           [AS_SAFETENSORS] = ".safetensors",
                                           [AS_RAW] = ".raw"};
    const char *output = invocation->output;
    TRY(check_writable(output));
    for (*format = AS_JSON; *format <= AS_RAW; ++*format) {
        const char *suffix = suffixes[*format];
        if (invocation->format ? strcmp(invocation->format, suffix + 1) == 0
                               : output && has_suffix(output, suffix))
            return STATUS_OK;
    }
    if (invocation->format || (output && !invocation->json && strcmp(output, "-") != 0))
        return fail(STATUS_BAD_PARAMETER,
                    "-o's ending or --format must be npy, safetensors, json or raw");
    *format = output ? AS_NPY : AS_TABLE;
    if (invocation->json) *format = AS_JSON;
    return STATUS_OK;
}

static void append_elements(Text *text, const TensordTensor *tensor, size_t most) {
    const Shape shape = shape_of(tensor);
    elements_print(text, (Datatype)tensor->datatype, tensor->data,
                   min_size(shape_count(&shape), most));
    if (shape_count(&shape) > most) text_append_string(text, ",...");
}

static void print_profile(const char *text) {
    json_t *profile = json_loads(text, 0, NULL);
    printf("\n%.1f µs in the queue, and %.1f µs on the device\n",
           json_number_value(json_object_get(profile, "queue_microseconds")),
           json_number_value(json_object_get(profile, "device_microseconds")));
    print_members(json_object_get(profile, "kernels"),
                  (const char *[]){"op", "microseconds", "steps", NULL});
    json_decref(profile);
}

static void print_table(const TensordReply *reply, json_t *parameters) {
    Table table = {0};
    for (const TensordTensor *tensor = reply->tensors; tensor < reply->tensors + reply->count;
         tensor++) {
        const Shape shape = shape_of(tensor);
        table_add(&table, "%s", tensor->name);
        table_add(&table, "%s %s", datatype_name((Datatype)tensor->datatype),
                  shape_text(&shape).text);
        append_elements(&table.cells, tensor, SHOWN_ELEMENTS);
        table_end_row(&table);
    }
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(parameters, key, value) {
        if (strcmp(key, "profile") == 0) continue;
        table_add(&table, "%s", key);
        table_add_json(&table, value);
        table_end_row(&table);
    }
    table_print(&table);
    if (*string_at(parameters, "profile")) print_profile(string_at(parameters, "profile"));
}

static void append_json(Text *text, const TensordReply *reply, const json_t *parameters) {
    const bool is_inference = reply->size > 0;
    char *outcome = json_dumps(parameters, JSON_COMPACT);
    if (is_inference)
        text_printf(text, "{\"parameters\":%s,\"outputs\":[", outcome ? outcome : "{}");
    free(outcome);
    for (const TensordTensor *tensor = reply->tensors; tensor < reply->tensors + reply->count;
         tensor++) {
        const Shape shape = shape_of(tensor);
        text_append_string(text, tensor > reply->tensors ? ",{" : "{");
        tensor_json_describe(text, tensor->name, (Datatype)tensor->datatype, &shape);
        text_append_string(text, ",\"data\":[");
        append_elements(text, tensor, SIZE_MAX);
        text_append_string(text, "]}");
    }
    text_append_string(text, is_inference ? "]}\n" : "\n");
}

Status check_result_count(ResultFormat format, size_t count) {
    if (format <= AS_JSON) return STATUS_OK;
    if (count == 0)
        return fail(STATUS_BAD_PARAMETER,
                    "there is no tensor to write: name one with outputs=NAME");
    if (count > 1 && format != AS_SAFETENSORS)
        return fail(STATUS_BAD_PARAMETER,
                    "that file holds one tensor, and there are %zu: choose with outputs=NAME, or "
                    "write .safetensors",
                    count);
    return STATUS_OK;
}

static Status append_head(Text *text, ResultFormat format, const TensordReply *reply) {
    TRY(check_result_count(format, reply->count));
    SafetensorsWriter writer =
        format == AS_SAFETENSORS ? safetensors_begin(text, NULL) : (SafetensorsWriter){0};
    for (const TensordTensor *tensor = reply->tensors; tensor < reply->tensors + reply->count;
         tensor++) {
        const Shape shape = shape_of(tensor);
        if (format == AS_NPY) npy_write_header(text, (Datatype)tensor->datatype, &shape);
        if (format == AS_SAFETENSORS)
            safetensors_add(&writer, tensor->name, (Datatype)tensor->datatype, &shape);
    }
    return format == AS_SAFETENSORS ? safetensors_end(&writer) : STATUS_OK;
}

static Status write_pieces(const char *path, const Text *head, const TensordTensor *tensors,
                           size_t count) {
    TRY(text_status(head));
    Piece *pieces = calloc(count + 1, sizeof *pieces);
    if (!pieces) return fail_out_of_host_memory();
    pieces[0] = (Piece){head->data, head->size};
    for (size_t i = 0; i < count; i++)
        pieces[i + 1] = (Piece){tensors[i].data, tensord_bytes(&tensors[i])};
    const Status status = write_file(path, pieces, count + 1);
    free(pieces);
    return status;
}

Status write_results(const Invocation *invocation, ResultFormat format, const TensordReply *reply) {
    json_t *parsed = json_loadb(reply->body, reply->size, 0, NULL);
    json_t *parameters = json_object_get(parsed, "parameters");
    Text head = {0};
    Status status = STATUS_OK;
    if (format == AS_TABLE) print_table(reply, parameters);
    if (format == AS_JSON) append_json(&head, reply, parameters);
    if (format > AS_JSON) status = append_head(&head, format, reply);
    if (format != AS_TABLE && status == STATUS_OK)
        status = write_pieces(invocation->output, &head, reply->tensors,
                              format == AS_JSON ? 0 : reply->count);
    text_free(&head);
    json_decref(parsed);
    return status;
}
