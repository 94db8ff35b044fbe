#include "clients/cli/collection.h"
#include "clients/cli/files.h"
#include "clients/cli/results.h"
#include "clients/cli/table.h"
#include "protocol/element.h"

#include <stdio.h>
#include <string.h>

#define TENSOR "/v2/tensors/{name}"

static void show_tensors(const json_t *reply) {
    print_members(json_object_get(reply, "tensors"),
                  (const char *[]){"name", "datatype", "shape", "bytes", NULL});
}

Status list_tensors(Invocation *invocation) {
    const char *query[] = {"prefix", invocation->word_count > 0 ? invocation->words[0] : NULL,
                           NULL};
    return ask(invocation, &(TensordRequest){"GET", "/v2/tensors", .query = query}, show_tensors);
}

static Status describe_safetensors(const Invocation *invocation, Text *file, Datatype stated,
                                   TensordTensor *tensor) {
    if (invocation->shape) return fail(STATUS_BAD_PARAMETER, "it has a shape, so takes no --shape");
    TRY(tensor_from_safetensors(file, NULL, tensor));
    if (stated == DATATYPE_NONE || stated == (Datatype)tensor->datatype) return STATUS_OK;
    return fail(STATUS_BAD_DATATYPE, "--datatype is %s, and it holds %s", datatype_name(stated),
                datatype_name((Datatype)tensor->datatype));
}

// What can be described here goes through the library, which stripes it.
static Status describe_file(const Invocation *invocation, Text *file, TensordTensor *tensor) {
    const char *path = invocation->words[1];
    const char *format = invocation->format ? invocation->format : "";
    Datatype stated = DATATYPE_NONE;
    if (invocation->datatype) TRY(datatype_parse(invocation->datatype, &stated));
    if (*format ? strcmp(format, "safetensors") == 0 : has_suffix(path, ".safetensors"))
        return status_about(describe_safetensors(invocation, file, stated, tensor), "file", path);
    if (invocation->shape || (*format && strcmp(format, "npy") != 0)) return STATUS_OK;
    return is_npy(file) ? status_about(tensor_from_npy(file, stated, tensor), "file", path)
                        : STATUS_OK;
}

static Status put_file(Invocation *invocation, Text *file) {
    TensordTensor tensor = {invocation->words[0]};
    TensordPutOptions options = {.if_absent = invocation->if_absent != NULL};
    TRY(read_file(invocation->words[1], file));
    TRY(describe_file(invocation, file, &tensor));
    if (invocation->ttl) {
        TRY(status_about(element_parse_string(invocation->ttl, DATATYPE_FP64, &options.ttl),
                         "option", "--ttl"));
        if (options.ttl == 0) return fail(STATUS_BAD_PARAMETER, "--ttl must be above 0");
    }
    if (tensor.datatype)
        return checked(invocation, tensord_put(invocation->client, &tensor, &options));
    const char *query[] = {"format", invocation->format, "datatype", invocation->datatype,
                           "shape",  invocation->shape,  "ttl",      invocation->ttl,
                           NULL};
    const char *headers[] = {"Content-Type: application/json",
                             options.if_absent ? "If-None-Match: *" : NULL, NULL};
    const TensordRequest request = {
        "PUT", TENSOR, tensor.name, query, headers, .bytes = file->data, file->size};
    return checked(invocation, tensord_request(invocation->client, &request, NULL));
}

Status put_tensor(Invocation *invocation) {
    if (invocation->word_count == 1) {
        if (invocation->ttl || invocation->if_absent || invocation->datatype || invocation->shape ||
            (invocation->format && strcmp(invocation->format, "safetensors") != 0))
            return fail(STATUS_BAD_PARAMETER,
                        "without a NAME, put takes only safetensors and --prefix");
        const char *query[] = {"prefix", invocation->prefix, NULL};
        return upload(invocation, (TensordRequest){"POST", "/v2/tensors", .query = query},
                      invocation->words[0], show_tensors);
    }
    if (invocation->prefix) return fail(STATUS_BAD_PARAMETER, "give either a NAME or --prefix");
    if (!invocation->format && has_suffix(invocation->words[1], ".raw")) invocation->format = "raw";
    Text file = {0};
    const Status status = put_file(invocation, &file);
    text_free(&file);
    return status;
}

Status get_tensor(Invocation *invocation) {
    ResultFormat format = AS_TABLE;
    TRY(result_format(invocation, &format));
    if (invocation->word_count == 0) {
        if (format != AS_SAFETENSORS)
            return fail(STATUS_BAD_PARAMETER,
                        "give a NAME, or -o FILE.safetensors for many tensors");
        return download_collection(invocation);
    }
    if (invocation->prefix) return fail(STATUS_BAD_PARAMETER, "give either a NAME or --prefix");
    TensordReply *reply = NULL;
    TRY(checked(invocation, tensord_get(invocation->client, invocation->words[0], &reply)));
    const Status status = write_results(invocation, format, reply);
    tensord_free(reply);
    return status;
}

static void show_deleted(const json_t *reply) {
    printf("deleted %lld\n", json_integer_value(json_object_get(reply, "deleted")));
}

Status remove_tensors(Invocation *invocation) {
    if ((invocation->word_count > 0) == (invocation->prefix != NULL))
        return fail(STATUS_BAD_PARAMETER, "give either a NAME or --prefix");
    const char *query[] = {"prefix", invocation->prefix, NULL};
    if (invocation->prefix)
        return ask(invocation, &(TensordRequest){"DELETE", "/v2/tensors", .query = query},
                   show_deleted);
    for (size_t i = 0; i < invocation->word_count; i++)
        TRY(checked(invocation, tensord_delete(invocation->client, invocation->words[i])));
    return STATUS_OK;
}

Status move_tensor(Invocation *invocation) {
    Text json = {0};
    text_append_string(&json, "{\"to\":");
    text_append_quoted(&json, invocation->words[1]);
    text_append_string(&json, "}");
    Status status = text_status(&json);
    if (status == STATUS_OK)
        status =
            ask(invocation,
                &(TensordRequest){"POST", TENSOR "/move", invocation->words[0], .json = json.data},
                NULL);
    text_free(&json);
    return status;
}
