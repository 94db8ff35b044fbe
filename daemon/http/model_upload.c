// The body of a PUT of a model: a program's or an adapter's JSON, or an ONNX file. A file with
// external data has JSON before it that lists the data files, and those after it.
#include "daemon/http/infer_reply.h"
#include "daemon/http/model_routes.h"
#include "daemon/http/routes.h"
#include "daemon/import/adapter_spec.h"
#include "daemon/import/infer_request.h"
#include "daemon/service/adapters.h"
#include "daemon/service/loading.h"
#include "daemon/service/models.h"
#include "daemon/service/stored_programs.h"
#include "daemon/store/linking.h"
#include "protocol/element.h"

typedef struct {
    bool is_onnx;
    LoadOptions options;
    size_t json_bytes;
    Spool files;
    OnnxBlob *external;
} ModelUpload;

static Status read_options(const Exchange *exchange, LoadOptions *options) {
    const char *precision = request_query(exchange, "precision");
    bool is_batched = true;
    if (precision) TRY(precision_parse(precision, &options->precision));
    TRY(request_query_number(exchange, "batching", DATATYPE_BOOL, &is_batched));
    options->runs_alone = !is_batched;
    TRY(request_query_number(exchange, "keep", DATATYPE_UINT64, &options->keep));
    if (!request_query(exchange, "keep") || (options->keep >= 1 && options->keep <= MOST_KEPT))
        return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "query parameter \"keep\" must be 1 to %d", MOST_KEPT);
}

static Status open_onnx(Exchange *exchange, ModelUpload *upload) {
    const char *length = request_header(exchange, HEADER_LENGTH);
    TRY(read_options(exchange, &upload->options));
    TRY(model_check_name(exchange->context.tenant, exchange->name));
    if (length &&
        (element_parse_string(length, DATATYPE_UINT64, &upload->json_bytes) != STATUS_OK ||
         upload->json_bytes == UNKNOWN_SIZE || upload->json_bytes > exchange->body_bytes))
        return fail(STATUS_BAD_REQUEST, HEADER_LENGTH " must be a number of the body's bytes");
    if (!length && exchange->body_bytes != UNKNOWN_SIZE && exchange->body_bytes > MAX_ONNX_BYTES)
        return fail(STATUS_TOO_LARGE,
                    "an ONNX file has under 2 GiB; larger weights are external data");
    TRY(request_expect_json(exchange, upload->json_bytes));
    return exchange->body_bytes == UNKNOWN_SIZE
               ? STATUS_OK
               : spool_expect(&upload->files, exchange->body_bytes - upload->json_bytes);
}

static Status open_upload(Exchange *exchange) {
    ModelUpload *upload = exchange->state;
    upload->files.tenant = exchange->context.tenant;
    TRY(model_read_format(exchange, &upload->is_onnx));
    if (exchange->version > LIVE_VERSION)
        return fail(STATUS_BAD_REQUEST, "a version cannot be written; PUT the model itself");
    if (upload->is_onnx) return open_onnx(exchange, upload);
    TRY(json_check_keys(exchange->query, "query parameter", (const char *const[]){"format", NULL}));
    return request_expect_json(exchange, exchange->body_bytes);
}

static Status write_upload(Exchange *exchange, const char *bytes, size_t count) {
    enum { ONNX_FIRST_BYTE = 8 };
    ModelUpload *upload = exchange->state;
    const size_t received = exchange->json.text.size;
    if (!upload->is_onnx && received == 0 && bytes[0] == ONNX_FIRST_BYTE)
        return fail(STATUS_BAD_JSON, "the body is not JSON; an ONNX file needs ?format=onnx");
    const size_t json = upload->is_onnx ? min_size(count, upload->json_bytes - received) : count;
    if (json > 0) TRY(request_append_json(exchange, bytes, json));
    return json < count ? spool_append(&upload->files, bytes + json, count - json) : STATUS_OK;
}

static void close_upload(Exchange *exchange) {
    ModelUpload *upload = exchange->state;
    free(upload->external);
    spool_free(&upload->files);
}

const Receiver model_receiver = {sizeof(ModelUpload), NULL, open_upload, write_upload,
                                 close_upload};

// Takes the file's bytes off the end of the model's.
static Status cut_data_file(const JsonDocument *document, json_t *listed, OnnxBlob *model,
                            OnnxBlob *file) {
    file->name = json_string_value(json_member(listed, "name"));
    if (!file->name || !json_member(listed, "size"))
        return fail(STATUS_BAD_REQUEST, "each of \"external\" needs a \"name\" and a \"size\"");
    TRY(json_check_keys(listed, "key", (const char *const[]){"name", "size", NULL}));
    TRY(status_about(
        json_document_scalar(document, json_member(listed, "size"), DATATYPE_UINT64, &file->size),
        "the size of", file->name));
    if (file->size > model->size)
        return fail(STATUS_BAD_REQUEST, "the sizes in \"external\" add up to more than the body");
    model->size -= file->size;
    file->bytes = (const char *)model->bytes + model->size;
    return STATUS_OK;
}

static Status cut_data_files(Exchange *exchange, ModelUpload *upload, OnnxSource *source) {
    if (exchange->json.text.size < upload->json_bytes)
        return fail(STATUS_BAD_REQUEST, HEADER_LENGTH " must be a number of the body's bytes");
    TRY(request_parse_json(exchange));
    json_t *root = exchange->document.root;
    json_t *member = json_member(root, "external");
    const json_t *list = member ? json_document_list(&exchange->document, member) : NULL;
    if (!list) return fail(STATUS_BAD_REQUEST, "the JSON must list the data files in \"external\"");
    TRY(json_check_keys(root, "key", (const char *const[]){"external", NULL}));
    source->external_count = json_array_size(list);
    source->external = upload->external = calloc(source->external_count + 1, sizeof(OnnxBlob));
    if (!upload->external) return fail_out_of_host_memory();
    for (size_t i = source->external_count; i-- > 0;)
        TRY(cut_data_file(&exchange->document, json_array_get(list, i), &source->model,
                          &upload->external[i]));
    return STATUS_OK;
}

static Status put_onnx(Exchange *exchange, ModelUpload *upload, ModelView view) {
    const Text *files = &upload->files.text;
    OnnxSource source = {{files->data ? files->data : "", files->size}};
    if (upload->json_bytes > 0) TRY(cut_data_files(exchange, upload, &source));
    return model_load(&exchange->context, exchange->name, &source, &upload->options,
                      spool_meter(&upload->files), view);
}

static Status put_program(Exchange *exchange, ModelView view) {
    const Text *source = &exchange->json.text;
    TRY(stored_check_put(&exchange->context, exchange->name, source->size));
    Function *function = NULL;
    const Status imported = definition_import(
        (JsonSpan){source->data, source->data + source->size}, spool_meter(&exchange->json),
        tenant_network_finder(exchange->context.tenant), &function);
    if (imported != STATUS_OK) function_destroy(function);
    TRY(imported);
    return stored_put(&exchange->context, exchange->name, function, source, view);
}

static Status put_adapter(Exchange *exchange, ModelView view) {
    AdapterSpec spec;
    Status status = adapter_spec_import(&spec, &exchange->document);
    if (status == STATUS_OK)
        status = adapter_put(&exchange->context, exchange->name, &spec, NULL, view);
    adapter_spec_free(&spec);
    return status;
}

// Whatever else is wrong with it is reported as of a program.
static bool has_adapter(Exchange *exchange) {
    const Text *source = &exchange->json.text;
    return source->size > 0 && !json_find_member(source->data, "\"steps\"").start &&
           request_parse_json(exchange) == STATUS_OK && defines_adapter(&exchange->document);
}

Status put_model(Exchange *exchange) {
    ModelUpload *upload = exchange->state;
    const ModelView view = {reply_text(exchange), model_describe};
    if (upload->is_onnx) return put_onnx(exchange, upload, view);
    return has_adapter(exchange) ? put_adapter(exchange, view) : put_program(exchange, view);
}
