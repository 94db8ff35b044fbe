// Calls, programs and steps: each is one inference request, made of NAME=VALUE words.
#include "clients/c/json_print.h"
#include "clients/cli/assignment.h"
#include "clients/cli/files.h"
#include "clients/cli/results.h"
#include "clients/cli/table.h"

#include <string.h>

#define SAFETENSORS ".safetensors"

typedef struct {
    Text bytes;
    SafetensorsIndex index;
} InputFile;

typedef struct {
    Invocation *invocation;
    json_t *input_names;   // as keys
    bool has_other_inputs; // which only their values' form tells from parameters
    bool takes_no_inputs;
    bool has_own_outputs;  // which it returns when the words name none
    size_t output_count;   // of those that the words name
    JsonDocument program;  // what the words add to, if anything
    TensordTensor *inputs; // those from binary files, and resident ones
    size_t input_count;
    InputFile *files;      // one for each word
    json_t *files_by_path; // the positions of those that are safetensors
    Text json_inputs;
    Text parameters;
    Text request;
} Builder;

static bool is_file(const char *value) {
    return strcmp(value, "-") == 0 || has_suffix(value, ".npy") || has_suffix(value, ".json") ||
           strstr(value, SAFETENSORS) || starts_with(value, "/dev/");
}

static void add_input_name(Builder *builder, const json_t *name) {
    if (!builder->input_names) builder->input_names = json_object();
    json_object_set(builder->input_names, json_string_value(name), json_true());
}

static bool looks_like_input(const Builder *builder, const char *value) {
    return *value == '@' || is_file(value) || (builder->has_other_inputs && is_json_text(value));
}

static bool is_input(const Builder *builder, const char *name, const char *value) {
    if (json_object_get(builder->input_names, name)) return true;
    return !starts_with(name, "store.") && looks_like_input(builder, value);
}

static Status add_json(Text *object, const char *name, const char *text, size_t size) {
    JsonDocument document;
    const Status status = json_document_parse(&document, text, size);
    if (status == STATUS_OK) {
        json_print_key(object, name);
        json_print_value(object, &document, document.root);
    }
    json_document_free(&document);
    return status;
}

// Many words may name one file, which is read for the first.
static Status add_safetensors(Builder *builder, const char *name, const char *path, const char *key,
                              InputFile *file) {
    if (!builder->files_by_path) builder->files_by_path = json_object();
    const json_t *earlier = json_object_get(builder->files_by_path, path);
    if (earlier) {
        file = &builder->files[json_integer_value(earlier)];
    } else {
        TRY(read_file(path, &file->bytes));
        TRY(status_about(safetensors_index_open(&file->index, &file->bytes), "file", path));
        json_object_set_new_nocheck(builder->files_by_path, path,
                                    json_integer(file - builder->files));
    }
    TensordTensor *tensor = &builder->inputs[builder->input_count++];
    tensor->name = name;
    return status_about(safetensors_index_find(&file->index, key, tensor), "file", path);
}

static Status add_file(Builder *builder, const char *name, char *path, InputFile *file) {
    char *key = strstr(path, SAFETENSORS ":");
    if (key) {
        key += strlen(SAFETENSORS);
        *key++ = '\0';
    }
    if (has_suffix(path, SAFETENSORS)) return add_safetensors(builder, name, path, key, file);
    Text *bytes = &file->bytes;
    TRY(read_file(path, bytes));
    if (!is_npy(bytes))
        return status_about(add_json(&builder->json_inputs, name, bytes->data, bytes->size), "file",
                            path);
    TensordTensor *tensor = &builder->inputs[builder->input_count++];
    tensor->name = name;
    return status_about(tensor_from_npy(bytes, DATATYPE_NONE, tensor), "file", path);
}

static Status add_input(Builder *builder, const char *name, char *value, InputFile *file) {
    if (builder->takes_no_inputs) return fail(STATUS_BAD_PARAMETER, "this command takes none");
    json_object_del(json_object_get(builder->program.root, "inputs"), name);
    if (*value == '@') {
        builder->inputs[builder->input_count++] = (TensordTensor){name, .resident = value + 1};
        return STATUS_OK;
    }
    const bool is_number =
        *value && strspn(value, "0123456789+-.eE") == strlen(value) && strcmp(value, "-") != 0;
    if (is_number || is_json_text(value))
        return add_json(&builder->json_inputs, name, value, strlen(value));
    return add_file(builder, name, value, file);
}

static Status add_word(Builder *builder, const char *word, char *value, InputFile *file) {
    if (is_input(builder, word, value))
        return status_about(add_input(builder, word, value, file), "input", word);
    if (strcmp(word, "outputs") == 0) {
        json_object_del(builder->program.root, word);
        json_print_key(&builder->request, word);
        append_list(&builder->request, value, true);
        builder->output_count = 1;
        for (const char *at = value; *at; at++) builder->output_count += *at == ',';
        return STATUS_OK;
    }
    json_object_del(json_object_get(builder->program.root, "parameters"), word);
    if (is_json_text(value))
        return status_about(add_json(&builder->parameters, word, value, strlen(value)), "parameter",
                            word);
    // The daemon reads a number or a flag from a string too.
    json_print_key(&builder->parameters, word);
    text_append_quoted(&builder->parameters, value);
    return STATUS_OK;
}

static Status add_member(Builder *builder, const char *key, Text *members) {
    TRY(json_print_members(members, &builder->program, json_member(builder->program.root, key)));
    json_object_del(builder->program.root, key);
    json_print_key(&builder->request, key);
    text_printf(&builder->request, "{%s}", members->size > 0 ? members->data : "");
    return text_status(members);
}

static Status build(Builder *builder) {
    const Invocation *invocation = builder->invocation;
    builder->inputs = calloc(invocation->word_count, sizeof *builder->inputs);
    builder->files = calloc(invocation->word_count, sizeof *builder->files);
    if (!builder->inputs || !builder->files) return fail_out_of_host_memory();
    text_append_string(&builder->request, "{");
    char **words = invocation->words;
    TRY(split_assignments(words + 1, invocation->word_count - 1));
    for (size_t i = 1; i < invocation->word_count; i++)
        TRY(add_word(builder, words[i], assigned_value(words[i]), &builder->files[i]));
    TRY(add_member(builder, "inputs", &builder->json_inputs));
    TRY(add_member(builder, "parameters", &builder->parameters));
    TRY(json_print_members(&builder->request, &builder->program, builder->program.root));
    text_append_string(&builder->request, "}");
    return text_status(&builder->request);
}

typedef TensordStatus Sender(Tensord *client, const char *name, const TensordTensor *inputs,
                             size_t count, const char *json, TensordReply **reply);

static Status infer(Builder *builder, Status prepared, Sender *send) {
    Invocation *invocation = builder->invocation;
    ResultFormat format = AS_TABLE;
    TensordReply *reply = NULL;
    Status status = prepared == STATUS_OK ? result_format(invocation, &format) : prepared;
    if (status == STATUS_OK) status = build(builder);
    if (status == STATUS_OK && (builder->output_count > 0 || !builder->has_own_outputs))
        status = check_result_count(format, builder->output_count);
    if (status == STATUS_OK)
        status = checked(invocation, send(invocation->client, invocation->words[0], builder->inputs,
                                          builder->input_count, builder->request.data, &reply));
    if (status == STATUS_OK) {
        status = write_results(invocation, format, reply);
        if (status != STATUS_OK) status_prefix_message("the request was carried out, but ");
    }
    tensord_free(reply);
    for (size_t i = 0; builder->files && i < invocation->word_count; i++) {
        safetensors_index_close(&builder->files[i].index);
        text_free(&builder->files[i].bytes);
    }
    json_decref(builder->files_by_path);
    free(builder->files);
    free(builder->inputs);
    text_free(&builder->json_inputs);
    text_free(&builder->parameters);
    text_free(&builder->request);
    json_decref(builder->input_names);
    json_document_free(&builder->program);
    return status;
}

Status call_model(Invocation *invocation) {
    json_t *model = NULL;
    TRY(fetch_json(invocation, &(TensordRequest){"GET", "/v2/models/{name}", invocation->words[0]},
                   &model));
    Builder builder = {invocation, .has_own_outputs = true};
    const json_t *ports = json_object_get(model, "inputs");
    for (size_t i = 0; i < json_array_size(ports); i++)
        add_input_name(&builder, json_object_get(json_array_get(ports, i), "name"));
    json_decref(model);
    return infer(&builder, STATUS_OK, tensord_call);
}

static TensordStatus send_program(Tensord *client, const char *file, const TensordTensor *inputs,
                                  size_t count, const char *json, TensordReply **reply) {
    (void)file;
    return tensord_run(client, inputs, count, json, reply);
}

static void add_names_read(Builder *builder, const json_t *steps) {
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *port = NULL;
        json_t *operand = NULL;
        json_object_foreach(json_object_get(json_array_get(steps, i), "inputs"), port, operand)
            add_input_name(builder, operand);
    }
}

Status run_program(Invocation *invocation) {
    Builder builder = {invocation, .has_other_inputs = true, .has_own_outputs = true};
    Text file = {0};
    Status status = read_file(invocation->words[0], &file);
    if (status == STATUS_OK)
        status = status_about(json_document_parse(&builder.program, file.data, file.size), "file",
                              invocation->words[0]);
    add_names_read(&builder, json_object_get(builder.program.root, "steps"));
    status = infer(&builder, status, send_program);
    text_free(&file);
    return status;
}

static void add_params(Builder *builder, const json_t *owner) {
    const json_t *params = json_object_get(owner, "params");
    for (size_t i = 0; i < json_array_size(params); i++)
        add_input_name(builder, json_array_get(params, i));
}

static Status fetch_params(Builder *builder) {
    Invocation *invocation = builder->invocation;
    json_t *optimizer = NULL;
    TRY(fetch_json(invocation,
                   &(TensordRequest){"GET", "/v2/optimizers/{name}", invocation->words[0]},
                   &optimizer));
    const json_t *groups = json_object_get(optimizer, "groups");
    add_params(builder, optimizer);
    for (size_t i = 0; i < json_array_size(groups); i++)
        add_params(builder, json_array_get(groups, i));
    json_decref(optimizer);
    return STATUS_OK;
}

// Only the optimizer knows whether "w=0.5" is a gradient, so such a word costs a request.
Status step_optimizer(Invocation *invocation) {
    Builder builder = {invocation, .has_other_inputs = true};
    bool is_in_doubt = false;
    for (size_t i = 1; i < invocation->word_count; i++) {
        const char *equals = strchr(invocation->words[i], '=');
        is_in_doubt |= equals && !looks_like_input(&builder, equals + 1);
    }
    return infer(&builder, is_in_doubt ? fetch_params(&builder) : STATUS_OK, tensord_step);
}

static TensordStatus send_flush(Tensord *client, const char *name, const TensordTensor *inputs,
                                size_t count, const char *json, TensordReply **reply) {
    (void)inputs;
    (void)count;
    return tensord_flush(client, name, json, reply);
}

Status flush_optimizer(Invocation *invocation) {
    return infer(&(Builder){invocation, .takes_no_inputs = true}, STATUS_OK, send_flush);
}
