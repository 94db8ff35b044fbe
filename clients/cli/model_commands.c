#include "clients/cli/assignment.h"
#include "clients/cli/files.h"
#include "clients/cli/table.h"
#include "protocol/element.h"
#include "protocol/onnx.h"

#include <stdio.h>
#include <sys/stat.h>

#define MODEL "/v2/models/{name}"
#define REPOSITORY "/v2/repository/models/{name}"

// The index has an entry for each version.
static void show_names(const json_t *models) {
    const char *previous = "";
    for (size_t i = 0; i < json_array_size(models); i++) {
        const char *name = string_at(json_array_get(models, i), "name");
        if (strcmp(name, previous) != 0) puts(name);
        previous = name;
    }
}

Status list_models(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"POST", "/v2/repository/index"}, show_names);
}

static void show_metadata(const json_t *model) {
    static const char *const columns[] = {"name", "datatype", "shape", NULL};
    const json_t *versions = json_object_get(model, "versions");
    fputs(string_at(model, "name"), stdout);
    if (json_object_get(model, "precision")) {
        printf(": %s, %zu weights, version%s", string_at(model, "precision"),
               json_array_size(json_object_get(model, "weights")),
               json_array_size(versions) == 1 ? "" : "s");
        for (size_t i = 0; i < json_array_size(versions); i++)
            printf(" %s", json_string_value(json_array_get(versions, i)));
    }
    const json_t *adapter = json_object_get(model, "adapter");
    if (adapter)
        printf("; adapts version %s of %s, with rank %lld", string_at(adapter, "version"),
               string_at(adapter, "base"), json_integer_value(json_object_get(adapter, "rank")));
    puts("");
    print_section(model, "inputs", columns);
    print_section(model, "outputs", columns);
}

// The daemon names whatever else is sent as ONNX.
static bool is_program(const char *path, const Text *file) {
    if (has_suffix(path, ".onnx") || has_suffix(path, ".safetensors")) return false;
    const char *start = file->data + strspn(file->data, "\xEF\xBB\xBF");
    return has_suffix(path, ".json") || *json_skip_space(start) == '{';
}

static Status put_program(Invocation *invocation, const Text *file) {
    if (invocation->precision || invocation->no_batching || invocation->keep)
        return fail(STATUS_BAD_PARAMETER,
                    "--precision, --no-batching and --keep are for ONNX files, and this is JSON");
    return ask(
        invocation,
        &(TensordRequest){"PUT", MODEL, invocation->words[0], .bytes = file->data, file->size},
        show_metadata);
}

static Status put_onnx(Invocation *invocation, const char *path, const Text *file) {
    TensordLoadOptions options = {invocation->precision, invocation->no_batching != NULL,
                                  .bytes = file->data, file->size};
    if (invocation->keep) {
        TRY(status_about(element_parse_string(invocation->keep, DATATYPE_INT32, &options.keep),
                         "option", "--keep"));
        if (options.keep < 1) return fail(STATUS_BAD_PARAMETER, "--keep must be at least 1");
    }
    TensordReply *reply = NULL;
    TRY(checked(invocation, tensord_load(invocation->client, invocation->words[0],
                                         strcmp(path, "-") == 0 ? NULL : path, &options, &reply)));
    show_reply(invocation, reply, show_metadata);
    return STATUS_OK;
}

Status put_model(Invocation *invocation) {
    const char *path = invocation->words[1];
    struct stat about;
    if (stat(path, &about) == 0 && about.st_size > MAX_ONNX_BYTES)
        return fail(STATUS_BAD_DATA,
                    "\"%s\" is over ONNX's limit of 2 GiB: save its weights as external data",
                    path);
    Text file = {0};
    Status status = read_file(path, &file);
    if (status == STATUS_OK)
        status = is_program(path, &file) ? put_program(invocation, &file)
                                         : put_onnx(invocation, path, &file);
    text_free(&file);
    return status;
}

Status make_adapter(Invocation *invocation) {
    Text json = {0};
    text_append_string(&json, "{\"base\":");
    text_append_quoted(&json, invocation->words[1]);
    Status status =
        append_settings(&json, invocation->words + 2, invocation->word_count - 2, "targets");
    if (status == STATUS_OK)
        status = ask(invocation,
                     &(TensordRequest){"PUT", MODEL, invocation->words[0], .json = json.data},
                     show_metadata);
    text_free(&json);
    return status;
}

Status get_model(Invocation *invocation) {
    if (!invocation->output) return fail(STATUS_BAD_PARAMETER, "name the file with -o FILE.onnx");
    return download(invocation,
                    &(TensordRequest){"GET", MODEL "?format=onnx", invocation->words[0]});
}

Status show_model(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"GET", MODEL, invocation->words[0]}, show_metadata);
}

static void show_version(const json_t *reply) {
    puts(string_at(reply, "version"));
}

Status publish_model(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"POST", MODEL "/versions", invocation->words[0]},
               show_version);
}

static void show_versions(const json_t *model) {
    const json_t *versions = json_object_get(model, "versions");
    for (size_t i = 0; i < json_array_size(versions); i++)
        if (json_is_string(json_array_get(versions, i)))
            puts(json_string_value(json_array_get(versions, i)));
}

Status list_versions(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"GET", MODEL, invocation->words[0]}, show_versions);
}

Status load_model(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"POST", REPOSITORY "/load", invocation->words[0]},
               NULL);
}

Status unload_model(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"POST", REPOSITORY "/unload", invocation->words[0]},
               NULL);
}

Status remove_model(Invocation *invocation) {
    char path[64] = MODEL;
    if (invocation->word_count > 1) {
        const char *version = invocation->words[1];
        if (!*version || strlen(version) > 20 || version[strspn(version, "0123456789")])
            return fail(STATUS_BAD_PARAMETER, "the version \"%s\" is not a number", version);
        snprintf(path, sizeof path, MODEL "/versions/%s", version);
    }
    return ask(invocation, &(TensordRequest){"DELETE", path, invocation->words[0]}, NULL);
}
