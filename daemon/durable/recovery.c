#include "daemon/durable/recovery.h"

#include "daemon/durable/provenance.h"
#include "daemon/durable/record.h"
#include "daemon/durable/restore.h"
#include "protocol/json_memory.h"

#include <stdlib.h>
#include <sys/random.h>

uint64_t random_epoch(void) {
    uint64_t epoch = 0;
    return getentropy(&epoch, sizeof epoch) == 0 ? epoch : (uint64_t)clock_read(CLOCK_REALTIME);
}

static uint64_t number_in(const json_t *object, const char *member) {
    return (uint64_t)json_integer_value(json_object_get(object, member));
}

// A manifest is written before any data, so data without one has lost it.
static Status check_is_new(int directory) {
    FileId *files = NULL;
    size_t count = 0;
    TRY(directory_list(directory, &files, &count));
    const bool is_new = count == 0 || (files[0].kind == FILE_LOG && files[count - 1].number == 0);
    free(files);
    return is_new
               ? STATUS_OK
               : status_about(fail(STATUS_BAD_DATA, "it is missing, though there are data files"),
                              "file", MANIFEST);
}

static Status read_manifest(Recovery *recovery) {
    const int directory = recovery->archive->directory;
    Status status = manifest_read(directory, MANIFEST, &recovery->manifest);
    if (status == STATUS_NOT_FOUND) status = check_is_new(directory);
    if (status == STATUS_OK || status == STATUS_UNSUPPORTED) return status;
    TRY(damage_note(&recovery->damage, status));
    if (manifest_read(directory, SPARE_MANIFEST, &recovery->manifest) == STATUS_OK)
        log_line("reading " SPARE_MANIFEST " in its place");
    return STATUS_OK;
}

static int compare_positions(const void *left, const void *right) {
    const SavedTenant *a = left;
    const SavedTenant *b = right;
    return (a->position > b->position) - (a->position < b->position);
}

static Status list_tenants(Recovery *recovery) {
    const json_t *listed = json_object_get(recovery->manifest.state, "tenants");
    recovery->tenants = calloc(json_array_size(listed) + 1, sizeof *recovery->tenants);
    recovery->positions = json_object();
    recovery->distrusted = json_object();
    if (!recovery->tenants || !recovery->positions || !recovery->distrusted)
        return fail_out_of_host_memory();
    for (size_t i = 0; i < json_array_size(listed); i++) {
        json_t *record = json_array_get(listed, i);
        const SavedTenant tenant = {json_string_value(json_object_get(record, "name")),
                                    number_in(record, "log"), record};
        if (!tenant.name || json_object_get(recovery->positions, tenant.name))
            return fail_damaged(MANIFEST " is malformed");
        if (json_object_set_new(recovery->positions, tenant.name,
                                json_integer((json_int_t)tenant.position)) != 0)
            return fail_out_of_host_memory();
        recovery->tenants[recovery->tenant_count++] = tenant;
        recovery->may_have_lost |= json_is_true(json_object_get(record, "exports"));
    }
    qsort(recovery->tenants, recovery->tenant_count, sizeof *recovery->tenants, compare_positions);
    return STATUS_OK;
}

uint64_t recovery_position_of(const Recovery *recovery, const char *tenant) {
    return number_in(recovery->positions, tenant);
}

typedef struct {
    Recovery *recovery;
    Maker maker;
} Survey;

static Status check_maker(const Survey *survey, const RecordParts *parts) {
    Recovery *recovery = survey->recovery;
    Backend *backend = recovery->archive->device->backend;
    if (recovery->purpose == PURPOSE_CHECK) {
        if (recovery->computation_count == 1)
            log_line("its log has computations by %s", parts->maker);
        return STATUS_OK;
    }
    const Libraries found = libraries_of(backend, parts->libraries);
    const char *libraries = found.text;
    if (strcmp(parts->maker, survey->maker.text) == 0 && strcmp(parts->libraries, libraries) == 0)
        return STATUS_OK;
    recovery->may_have_lost = true;
    if (recovery->replays_anyway) return STATUS_OK;
    return fail(STATUS_CONFLICT,
                "its log has computations by %s%s%s, and this is %s%s%s, which may give other "
                "bits. Start the former and stop it cleanly, or give --replay-anyway",
                parts->maker, *parts->libraries ? " with " : "", parts->libraries,
                survey->maker.text, *libraries ? " with " : "", libraries);
}

static Status survey_record(void *context, const WalRecord *record) {
    const Survey *survey = context;
    Recovery *recovery = survey->recovery;
    RecordParts parts;
    TRY(record_split(record, &parts));
    if (recovery->manifest.format < 2 && recovery->purpose == PURPOSE_START)
        return fail_damaged("it has a log, and no " MANIFEST " that goes with one");
    if (record->position < recovery_position_of(recovery, parts.tenant)) return STATUS_OK;
    recovery->record_count++;
    recovery->may_have_lost |= (record->header.flags & RECORD_WARNS) != 0;
    if (!*parts.maker) return STATUS_OK;
    recovery->computation_count++;
    return check_maker(survey, &parts);
}

static Status check_log_is_there(const Recovery *recovery) {
    const WalExtent *extent = &recovery->log.extent;
    const size_t count = extent->segment_count;
    const uint64_t last_position =
        recovery->tenant_count > 0 ? recovery->tenants[recovery->tenant_count - 1].position : 0;
    if (recovery->manifest.format < 2 ||
        (count > 0 && extent->end >= last_position &&
         extent->segments[count - 1].number >= number_in(recovery->manifest.state, "last_segment")))
        return STATUS_OK;
    return fail_damaged("the end of its log is missing");
}

static Status survey_log(Recovery *recovery) {
    Archive *archive = recovery->archive;
    WalReader *log = &recovery->log;
    TRY(wal_reader_open(log, archive->directory, number_in(recovery->manifest.state, "log")));
    if (!recovery->manifest.state && log->count > 0) log->first = log->segments[0].number;
    archive->wal.end = log->first;
    TRY(wal_read(log, &recovery->damage, survey_record,
                 &(Survey){recovery, maker_of(archive->device->backend)}));
    return damage_note(&recovery->damage, check_log_is_there(recovery));
}

// Format 1 left a note if it had lost nothing.
static bool read_epoch(const Recovery *recovery, uint64_t *epoch) {
    const Manifest *manifest = &recovery->manifest;
    *epoch = manifest_word(json_object_get(manifest->state, "epoch"));
    if (manifest->format != 1) return manifest->format > 1;
    Text text = {0};
    const bool has_note =
        file_read_whole(recovery->archive->directory, CLEAN_STOP, &text) == STATUS_OK;
    json_t *note = has_note ? json_loads(text.data, 0, NULL) : NULL;
    const bool is_clean =
        note && manifest_word(json_object_get(note, "manifest")) == manifest->checksum;
    *epoch = manifest_word(json_object_get(note, "epoch"));
    json_decref(note);
    text_free(&text);
    return is_clean;
}

Status recovery_open(Recovery *recovery) {
    Archive *archive = recovery->archive;
    recovery->damage.is_tolerated = recovery->purpose != PURPOSE_START;
    TRY(read_manifest(recovery));
    TRY(list_tenants(recovery));
    TRY(survey_log(recovery));
    archive->next_file = max_size(number_in(recovery->manifest.state, "next_file"), 1);
    recovery->may_have_lost |= !read_epoch(recovery, &archive->epoch);
    if (recovery->may_have_lost) archive->epoch = random_epoch();
    recovery->memory_limit = number_in(recovery->manifest.state, "memory_limit");
    archive->device->may_restore_beyond_limit =
        recovery->manifest.format > 1 && archive->device->memory_limit >= recovery->memory_limit;
    return STATUS_OK;
}

static Status read_description(const Recovery *recovery, const SavedTenant *saved, Index *index,
                               json_t **description) {
    if (recovery->manifest.format == 1) {
        *description = json_incref(saved->record);
        return STATUS_OK;
    }
    Text text = {0};
    Status status = index_parse(index, saved->record);
    if (status == STATUS_OK) status = index_read(index, recovery->archive->directory, &text);
    if (status == STATUS_OK)
        status = json_parse(text.data, text.size, 0, (Meter){0}, description, NULL);
    text_free(&text);
    return status == STATUS_OK && !*description ? fail_damaged("an index is malformed") : status;
}

static Status load_description(Recovery *recovery, Shelf *shelf, const json_t *description) {
    ItemSource source = {recovery->archive->directory, shelf->tenant, &recovery->damage,
                         recovery->purpose == PURPOSE_CHECK, &shelf->staged.files};
    const Status status = tenant_restore(&source, description);
    data_files_sort(&shelf->staged.files);
    return status;
}

static Status find_shelf(const Recovery *recovery, const char *name, Shelf **shelf) {
    Tenant *tenant = NULL;
    TRY(recovery->roster.provide(recovery->roster.context, name, &tenant));
    return archive_shelf(recovery->archive, tenant, shelf);
}

static Status load_found(Recovery *recovery, const char *name, json_t *found) {
    Shelf *shelf = NULL;
    TRY(find_shelf(recovery, name, &shelf));
    json_t *description = json_pack("{s[]}", "data");
    bool is_listed =
        description && json_object_set_new(recovery->distrusted, name, json_true()) == 0;
    const char *key = NULL;
    json_t *item = NULL;
    json_object_foreach(found, key, item) is_listed &=
        json_array_append(json_object_get(description, "data"), item) == 0;
    log_line(
        "tenant \"%s\" has lost its optimizers, models, programs and keys. Its data files have %zu "
        "tensors, which cannot be verified, and may be old or deleted ones",
        name, json_object_size(found));
    const Status status =
        is_listed ? load_description(recovery, shelf, description) : fail_out_of_host_memory();
    json_decref(description);
    return status;
}

// For one tenant or, with NULL, for all.
static Status load_without_index(Recovery *recovery, const char *only) {
    if (recovery->purpose != PURPOSE_SALVAGE) return STATUS_OK;
    json_t *all = NULL;
    Status status = items_discover(recovery->archive->directory, &all);
    if (status == STATUS_OK && only)
        status = load_found(recovery, only, json_object_get(all, only));
    const char *name = NULL;
    json_t *found = NULL;
    json_object_foreach(all, name, found) if (status == STATUS_OK && !only) status =
        load_found(recovery, name, found);
    json_decref(all);
    return status;
}

static Status load_tenant(Recovery *recovery, const SavedTenant *saved) {
    Shelf *shelf = NULL;
    TRY(find_shelf(recovery, saved->name, &shelf));
    Checkpoint *staged = &shelf->staged;
    json_t *description = NULL;
    Status status = read_description(recovery, saved, &staged->index, &description);
    if (status == STATUS_OK) status = load_description(recovery, shelf, description);
    json_decref(description);
    if (status != STATUS_OK) {
        TRY(damage_note(&recovery->damage, status));
        return load_without_index(recovery, saved->name);
    }
    if (recovery->damage.has_fallen_back &&
        json_object_set_new(recovery->distrusted, saved->name, json_true()) != 0)
        return fail_out_of_host_memory();
    staged->position = saved->position;
    staged->has_exports = json_is_true(json_object_get(saved->record, "exports"));
    staged->commits = transactions_committed();
    // One of format 1 has yet to get an index.
    shelf->records = staged->index.file == 0;
    return STATUS_OK;
}

Status recovery_load_until(Recovery *recovery, uint64_t position) {
    if (!recovery->manifest.state && recovery->loaded_count++ == 0)
        return load_without_index(recovery, NULL);
    for (; recovery->loaded_count < recovery->tenant_count; recovery->loaded_count++) {
        const SavedTenant *saved = &recovery->tenants[recovery->loaded_count];
        if (saved->position > position) break;
        recovery->damage.tenant = saved->name;
        recovery->damage.has_fallen_back = false;
        TRY(status_about(load_tenant(recovery, saved), "tenant", saved->name));
    }
    return STATUS_OK;
}

void recovery_close(Recovery *recovery) {
    json_decref(recovery->manifest.state);
    json_decref(recovery->positions);
    json_decref(recovery->distrusted);
    free(recovery->tenants);
    wal_reader_close(&recovery->log);
    *recovery = (Recovery){0};
}
