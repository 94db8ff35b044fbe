#include "daemon/service/repository.h"

#include "daemon/service/serving.h"
#include "daemon/system/log.h"
#include "protocol/onnx_folder.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

typedef struct {
    Tenant *tenant;
    size_t charged;
    char path[PATH_MAX]; // as far as it has been followed
    uint64_t version;
    TritonConfig config;
    OnnxFolder files;
} Search;

static Status charge(void *context, size_t bytes) {
    Search *search = context;
    TRY(tenant_charge_host(search->tenant, bytes));
    search->charged += bytes;
    return STATUS_OK;
}

static bool is_folder(const char *parent, const char *name) {
    char path[PATH_MAX + NAME_MAX + 2];
    struct stat about;
    snprintf(path, sizeof path, "%s/%s", parent, name);
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

// In order, each with its NUL. What is hidden is left out.
static Status list(const char *folder, bool only_folders, Text *names) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, NULL, alphasort);
    char cause[128];
    if (count < 0)
        return fail(STATUS_BAD_DATA, "the folder cannot be read: %s",
                    strerror_r(errno, cause, sizeof cause));
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (name[0] != '.' && name_check(name) == STATUS_OK &&
            (!only_folders || is_folder(folder, name)))
            text_append(names, name, strlen(name) + 1);
        free(entries[i]);
    }
    free((void *)entries);
    return text_status(names);
}

static const char *next_name(const Text *names, const char *previous) {
    const size_t at = previous ? (size_t)(previous - names->data) + strlen(previous) + 1 : 0;
    return at < names->size ? names->data + at : NULL;
}

Status repository_list(const char *folder, Text *names) {
    const Status status = list(folder, true, names);
    if (status != STATUS_OK) status_prefix_message("--model-repository: ");
    return status;
}

// Extends the path by the entry that has this name, if the folder lists one.
static Status enter(Search *search, bool only_folders, const char *wanted, bool *is_listed) {
    Text names = {0};
    const Status status = list(search->path, only_folders, &names);
    const char *entry = next_name(&names, NULL);
    while (entry && strcmp(entry, wanted) != 0) entry = next_name(&names, entry);
    const size_t length = strlen(search->path);
    *is_listed = entry && length + strlen(entry) + 1 < sizeof search->path;
    if (*is_listed) snprintf(search->path + length, sizeof search->path - length, "/%s", entry);
    text_free(&names);
    return status;
}

static Status read_config(Search *search) {
    const size_t length = strlen(search->path);
    bool is_listed = false;
    TRY(enter(search, false, "config.pbtxt", &is_listed));
    if (!is_listed) return STATUS_OK;
    Text text = {.meter = {charge, search}};
    Status status = status_about(regular_file_read(search->path, MAX_CONFIG_BYTES, &text), "file",
                                 "config.pbtxt");
    if (status == STATUS_OK)
        status =
            triton_config_read(text.data, text.size, CONFIG_AS_TEXT, text.meter, &search->config);
    text_free(&text);
    search->path[length] = '\0';
    return status;
}

static Status find_highest_version(Search *search) {
    Text names = {0};
    const Status status = list(search->path, true, &names);
    for (const char *name = NULL; (name = next_name(&names, name));)
        search->version = max_size(search->version, triton_version_of(name, strlen(name)));
    text_free(&names);
    return status;
}

static Status read_files(Search *search) {
    search->version = search->config.version;
    if (search->version == 0) TRY(find_highest_version(search));
    const char *file_name = triton_file_name(&search->config);
    char version[24];
    snprintf(version, sizeof version, "%" PRIu64, max_size(search->version, 1));
    bool is_listed = false;
    TRY(enter(search, true, version, &is_listed));
    if (is_listed) TRY(enter(search, false, file_name, &is_listed));
    // A model may be a folder, with its external data.
    if (is_listed && is_folder(search->path, "."))
        TRY(enter(search, false, "model.onnx", &is_listed));
    if (!is_listed)
        return fail(STATUS_BAD_DATA, "its folder in the repository has no %s/%s", version,
                    file_name);
    const Status status = onnx_folder_read(&search->files, search->path, (Meter){charge, search});
    if (status != STATUS_OK) status_prefix_message("%s/%s: ", version, file_name);
    return status;
}

LoadOptions triton_load_options(const TritonConfig *config, uint64_t version) {
    return (LoadOptions){config->precision, config->refuses_batching, config->keep, version};
}

static Status serve_again(Context *context, const char *name, const TritonConfig *config) {
    if (config && config->has_options)
        return fail(STATUS_BAD_PARAMETER,
                    "precision, batching and keep are chosen with a model's file: send that too");
    return model_set_serving(context, name, true);
}

static Status search_and_load(Context *context, Search *search, const char *name,
                              const TritonConfig *config) {
    bool is_listed = false;
    TRY(status_about(enter(search, true, name, &is_listed), "option", "--model-repository"));
    if (!is_listed) return serve_again(context, name, config);
    if (config)
        search->config = *config;
    else
        TRY(read_config(search));
    TRY(read_files(search));
    LoadOptions options = triton_load_options(&search->config, search->version);
    options.is_from_repository = true;
    return model_load(context, name, &search->files.source, &options, (Meter){charge, search},
                      (ModelView){0});
}

Status repository_load(Context *context, const char *folder, const char *name,
                       const TritonConfig *config) {
    if (!folder) return serve_again(context, name, config);
    Search search = {context->tenant};
    snprintf(search.path, sizeof search.path, "%s", folder);
    const Status status = search_and_load(context, &search, name, config);
    onnx_folder_free(&search.files);
    tenant_refund_host(search.tenant, search.charged);
    return status;
}

// A restart does not undo what a client did. No request is admitted yet, so the table stands still.
static void load_at_start(Tenant *tenant, const char *folder, const char *name) {
    const Model *model = tenant_model(tenant, name);
    if (model && (model->is_unloaded || !model->is_from_repository))
        log_line("model \"%s\" is not loaded from the repository, since a client has %s it", name,
                 model->is_unloaded ? "unloaded" : "replaced");
    else if (repository_load(&(Context){tenant}, folder, name, NULL) == STATUS_OK)
        log_line("loaded model \"%s\" from the repository", name);
    else
        log_line("cannot load model \"%s\" from the repository: %s", name, status_message());
}

Status repository_load_all(Tenant *tenant, const char *folder) {
    Text names = {0};
    const Status status = repository_list(folder, &names);
    for (const char *name = next_name(&names, NULL); tenant && name; name = next_name(&names, name))
        load_at_start(tenant, folder, name);
    text_free(&names);
    return status;
}
