#include "daemon/import/load_request.h"

#include "protocol/array.h"
#include "protocol/base64.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#define FILE_KEY "file:"

// NULL if there is none.
static char *closing_quote(char *opening) {
    char *at = opening + 1;
    while (*(at += strcspn(at, "\"\\")) == '\\') at += at[1] ? 2 : 1;
    return *at ? at : NULL;
}

// The opening quote of the value, if this string is the key of a file.
static char *file_after(const char *opening, char *closing) {
    const char *colon = json_skip_space(closing + 1);
    if (!starts_with(opening + 1, FILE_KEY) || *colon != ':') return NULL;
    const char *value = json_skip_space(colon + 1);
    return *value == '"' ? closing + (value - closing) : NULL;
}

static Status keep(Text *envelope, const char *start, const char *end) {
    if (envelope->size + (size_t)(end - start) > MAX_JSON_ENVELOPE)
        return fail(STATUS_TOO_LARGE, "the JSON apart from its files is over the limit of %d MiB",
                    MAX_JSON_ENVELOPE >> 20);
    text_append(envelope, start, (size_t)(end - start));
    return text_status(envelope);
}

// Puts null in each file's place, since a parser would copy it several times over.
static Status cut_out_files(LoadRequest *request, Text *body, Meter meter) {
    const char *uncopied = body->data;
    for (char *at = body->data; (at = strchr(at, '"'));) {
        char *end = closing_quote(at);
        char *file = end ? file_after(at, end) : NULL;
        if (file) end = closing_quote(file);
        if (!end && file) return fail(STATUS_BAD_JSON, "the JSON is cut off within a file");
        if (!end) break;
        at = end + 1;
        if (!file) continue;
        TRY(keep(&request->envelope, uncopied, file));
        text_append_string(&request->envelope, "null");
        uncopied = at;
        *end = '\0';
        TRY(meter_charge(meter, 2 * sizeof(OnnxBlob)));
        TRY(ARRAY_APPEND(request->files, request->file_count, (OnnxBlob){file + 1}));
    }
    return keep(&request->envelope, uncopied, body->data + body->size);
}

// Encoders escape slashes and line breaks, and some write + and = by their codes. Anything else
// stays a backslash, which is not base64.
static char take_escape(const char **at) {
    const char *escape = *at + 1;
    *at += 2;
    if (*escape == 'n' || *escape == 'r') return '\n';
    if (*escape == '/') return '/';
    if (!starts_with(escape, "u00") || escape[3] < '2' || escape[3] > '7' ||
        !isxdigit((unsigned char)escape[4]))
        return '\\';
    *at += 4;
    return (char)strtol((char[]){escape[3], escape[4], '\0'}, NULL, 16);
}

static void unescape(char *text) {
    char *to = strchr(text, '\\');
    if (!to) return;
    for (const char *from = to; *from; to++) {
        if (*from == '\\')
            *to = take_escape(&from);
        else
            *to = *from++;
    }
    *to = '\0';
}

static Status decode_file(OnnxBlob *file) {
    char *text = (char *)file->bytes;
    unescape(text);
    if (base64_decode_in_place(text, &file->size)) return STATUS_OK;
    return fail(STATUS_BAD_DATA, "the file \"%.255s\" is not base64", file->name);
}

static Status read_parameters(LoadRequest *request, json_t *parameters, Meter meter) {
    size_t named = 0;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(parameters, key, value) {
        if (starts_with(key, FILE_KEY)) {
            if (!json_is_null(value) || named == request->file_count)
                return fail(STATUS_BAD_PARAMETER, "\"%.255s\" must be a string of base64", key);
            request->files[named].name = key + strlen(FILE_KEY);
            TRY(decode_file(&request->files[named++]));
        } else if (strcmp(key, "config") != 0) {
            return fail(STATUS_BAD_PARAMETER,
                        "unknown parameter \"%.255s\"; known: config, file:VERSION/NAME", key);
        } else if (!json_is_string(value) && !json_is_null(value)) {
            return fail(STATUS_BAD_PARAMETER, "\"config\" must be a string that holds JSON");
        } else if (json_string_length(value) > 0) {
            request->has_config = true;
            TRY(triton_config_read(json_string_value(value), json_string_length(value),
                                   CONFIG_AS_JSON, meter, &request->config));
        }
    }
    return STATUS_OK;
}

static const OnnxBlob *find_file(const LoadRequest *request, const char *name) {
    for (size_t i = 0; i < request->file_count; i++)
        if (strcmp(request->files[i].name, name) == 0) return &request->files[i];
    return NULL;
}

static uint64_t highest_version(const LoadRequest *request) {
    uint64_t highest = 0;
    for (size_t i = 0; i < request->file_count; i++) {
        const char *name = request->files[i].name;
        highest = max_size(highest, triton_version_of(name, strcspn(name, "/")));
    }
    return highest ? highest : 1;
}

// As in a repository, the model's name may be that of a folder that holds model.onnx.
static Status choose_files(LoadRequest *request) {
    request->version = request->config.version ? request->config.version : highest_version(request);
    char path[2 * MAX_NAME_BYTES];
    const int length = snprintf(path, sizeof path, "%" PRIu64 "/%s", request->version,
                                triton_file_name(&request->config));
    const OnnxBlob *model = find_file(request, path);
    if (!model) {
        snprintf(path + length, sizeof path - (size_t)length, "/model.onnx");
        model = find_file(request, path);
    }
    if (!model)
        return fail(STATUS_BAD_PARAMETER, "none of the files is \"" FILE_KEY "%.*s\"", length,
                    path);
    request->source = (OnnxSource){*model, request->files};
    const size_t folder_length = (size_t)(strrchr(path, '/') + 1 - path);
    for (size_t i = 0; i < request->file_count; i++) {
        OnnxBlob file = request->files[i];
        if (strncmp(file.name, path, folder_length) != 0) continue;
        file.name += folder_length;
        request->files[request->source.external_count++] = file;
    }
    return STATUS_OK;
}

Status load_request_parse(LoadRequest *request, Text *body, Meter meter) {
    *request = (LoadRequest){.envelope.meter = meter};
    if (body->size == 0) return STATUS_OK;
    TRY(cut_out_files(request, body, meter));
    TRY(json_document_parse_within(&request->document, request->envelope.data,
                                   request->envelope.size, JSON_REQUEST_LIMITS(meter)));
    json_t *root = request->document.root;
    json_t *parameters = json_member(root, "parameters");
    if (!json_is_object(root) || (parameters && !json_is_object(parameters)))
        return fail(STATUS_BAD_REQUEST, "the body and its \"parameters\" must be objects");
    TRY(json_check_keys(root, "key", (const char *const[]){"parameters", NULL}));
    TRY(read_parameters(request, parameters, meter));
    if (request->file_count == 0) return STATUS_OK;
    const OnnxBlob *config = find_file(request, "config.pbtxt");
    if (config && !request->has_config)
        TRY(triton_config_read(config->bytes, config->size, CONFIG_AS_TEXT, meter,
                               &request->config));
    return choose_files(request);
}

void load_request_free(LoadRequest *request) {
    json_document_free(&request->document);
    text_free(&request->envelope);
    free(request->files);
}
