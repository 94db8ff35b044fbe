#include "daemon/durable/archive.h"
#include "daemon/durable/manifest.h"
#include "daemon/store/transaction.h"
#include "daemon/system/log.h"

#include <sys/random.h>
#include <unistd.h>

struct Checkpointer {
    const char *path;
    Archive archive;
    Text manifest; // until it is restored; no data if there is none
    uint64_t epoch;

    pthread_mutex_t saving; // guards the archive

    pthread_mutex_t mutex; // guards the rest
    pthread_cond_t closing;
    bool is_closing;
    Nanoseconds interval;
    bool has_timer;
    pthread_t timer;
    Moment saved;
    CheckpointFigures figures;
};

uint64_t random_epoch(void) {
    uint64_t epoch = 0;
    return getentropy(&epoch, sizeof epoch) == 0 ? epoch : (uint64_t)clock_read(CLOCK_REALTIME);
}

static void count_file(void *count, uint64_t number) {
    (void)number;
    ++*(size_t *)count;
}

// A manifest is written before any data file, so data without one has lost it.
static Status read_manifest(Checkpointer *checkpointer) {
    const int directory = checkpointer->archive.directory;
    const Status status = file_read_whole(directory, MANIFEST, &checkpointer->manifest);
    const char *state = NULL;
    if (status == STATUS_OK)
        return manifest_check(&checkpointer->manifest, &state, &checkpointer->archive.checksum);
    if (status != STATUS_NOT_FOUND) return status;
    size_t data_files = 0;
    TRY(directory_visit_data(directory, count_file, &data_files));
    return data_files == 0 ? STATUS_OK
                           : fail(STATUS_BAD_DATA, "it is missing, though there are data files");
}

static void settle_epoch(Checkpointer *checkpointer) {
    Text text = {0};
    const bool has_note =
        file_read_whole(checkpointer->archive.directory, CLEAN_STOP, &text) == STATUS_OK;
    json_t *note = has_note ? json_loads(text.data, 0, NULL) : NULL;
    const bool is_clean =
        note && checkpointer->manifest.data &&
        manifest_word(json_object_get(note, "manifest")) == checkpointer->archive.checksum;
    checkpointer->epoch = is_clean ? manifest_word(json_object_get(note, "epoch")) : random_epoch();
    json_decref(note);
    text_free(&text);
}

static Status open_parts(Checkpointer *checkpointer) {
    Device *device = &checkpointer->archive.device;
    TRY(directory_open(checkpointer->path, &checkpointer->archive.directory));
    TRY(status_about(read_manifest(checkpointer), "file", MANIFEST));
    settle_epoch(checkpointer);
    return lane_pool_open(&device->transfer, device->backend, LANE_TRANSFER, 1);
}

static Status about_directory(const Checkpointer *checkpointer, Status status) {
    return status_about(status, "state directory", checkpointer->path);
}

Status checkpointer_open(const char *path, Device *device, Roster roster,
                         Checkpointer **checkpointer) {
    Checkpointer *opened = *checkpointer = malloc(sizeof *opened);
    if (!opened) return fail_out_of_host_memory();
    *opened = (Checkpointer){.path = path,
                             .archive = {-1, roster, {device->backend}, .next_file = 1},
                             .saving = PTHREAD_MUTEX_INITIALIZER,
                             .mutex = PTHREAD_MUTEX_INITIALIZER,
                             .closing = PTHREAD_COND_INITIALIZER,
                             .saved.time = clock_now()};
    return about_directory(opened, open_parts(opened));
}

uint64_t checkpointer_epoch(const Checkpointer *checkpointer) {
    return checkpointer->epoch;
}

static Status save_now(Checkpointer *checkpointer) {
    const Nanoseconds start = clock_now();
    Moment moment;
    const Status status = archive_save(&checkpointer->archive, &moment);
    CheckpointFigures *figures = &checkpointer->figures;
    pthread_mutex_lock(&checkpointer->mutex);
    if (status == STATUS_OK) checkpointer->saved = moment;
    ++*(status == STATUS_OK ? &figures->successes : &figures->failures);
    figures->last_duration_seconds = (double)(clock_now() - start) / SECOND;
    figures->written_bytes = checkpointer->archive.written_bytes;
    pthread_mutex_unlock(&checkpointer->mutex);
    if (status == STATUS_OK) return STATUS_OK;
    status_prefix_message("the checkpoint failed, and the last one stands: ");
    log_line("%s", status_message());
    return status;
}

Status checkpointer_save(Checkpointer *checkpointer) {
    Backend *backend = checkpointer->archive.device.backend;
    const Nanoseconds asked = clock_now();
    const uint64_t changes = transactions_committed();
    if (backend->has_failed(backend)) return fail(STATUS_DEVICE_FAILED, "the device has failed");
    pthread_mutex_lock(&checkpointer->saving);
    // Another process may write to an exported tensor at any moment.
    const Moment *saved = &checkpointer->saved;
    const bool is_covered =
        saved->changes >= changes && (!saved->has_exports || saved->time >= asked);
    const Status status = is_covered ? STATUS_OK : save_now(checkpointer);
    pthread_mutex_unlock(&checkpointer->saving);
    return status;
}

static bool wait_an_interval(Checkpointer *checkpointer) {
    const struct timespec deadline = clock_timespec(clock_now() + checkpointer->interval);
    pthread_mutex_lock(&checkpointer->mutex);
    while (!checkpointer->is_closing &&
           pthread_cond_clockwait(&checkpointer->closing, &checkpointer->mutex, CLOCK_MONOTONIC,
                                  &deadline) == 0) {
    }
    const bool goes_on = !checkpointer->is_closing;
    pthread_mutex_unlock(&checkpointer->mutex);
    return goes_on;
}

static void *save_at_intervals(void *checkpointer) {
    while (wait_an_interval(checkpointer)) checkpointer_save(checkpointer);
    return NULL;
}

static void stop_timer(Checkpointer *checkpointer) {
    if (!checkpointer->has_timer) return;
    pthread_mutex_lock(&checkpointer->mutex);
    checkpointer->is_closing = true;
    pthread_cond_signal(&checkpointer->closing);
    pthread_mutex_unlock(&checkpointer->mutex);
    pthread_join(checkpointer->timer, NULL);
    checkpointer->has_timer = false;
}

// From here on a crash may lose something, so the note of a clean stop has to go first.
static Status take_over(Checkpointer *checkpointer) {
    Archive *archive = &checkpointer->archive;
    if (!checkpointer->manifest.data) return save_now(checkpointer);
    TRY(archive_restore(archive, &checkpointer->manifest));
    checkpointer->saved.changes = transactions_committed();
    text_free(&checkpointer->manifest);
    TRY(file_remove(archive->directory, CLEAN_STOP));
    TRY(directory_sync(archive->directory));
    archive_sweep(archive);
    return STATUS_OK;
}

Status checkpointer_restore(Checkpointer *checkpointer, Nanoseconds interval) {
    TRY(about_directory(checkpointer, take_over(checkpointer)));
    checkpointer->interval = interval;
    if (interval == 0) return STATUS_OK;
    checkpointer->has_timer =
        pthread_create(&checkpointer->timer, NULL, save_at_intervals, checkpointer) == 0;
    return checkpointer->has_timer ? STATUS_OK : fail_out_of_host_memory();
}

Status checkpointer_finish(Checkpointer *checkpointer) {
    stop_timer(checkpointer);
    // Transactions that began to write before the stop end first.
    const Roster *roster = &checkpointer->archive.roster;
    for (Tenant *tenant = NULL; (tenant = roster->next(roster->context, tenant));) {
        gate_close(&tenant->gate);
        gate_open(&tenant->gate);
    }
    TRY(checkpointer_save(checkpointer));
    pthread_mutex_lock(&checkpointer->saving);
    Text note = {0};
    text_append_string(&note, "{\"epoch\":");
    manifest_print_word(&note, checkpointer->epoch);
    text_append_string(&note, ",\"manifest\":");
    manifest_print_word(&note, checkpointer->archive.checksum);
    text_append_string(&note, "}\n");
    // Without the note nothing is lost; the next start only takes a new epoch.
    const int directory = checkpointer->archive.directory;
    // An export ends with the process, which its importer has to learn of.
    if (!checkpointer->saved.has_exports && file_replace(directory, CLEAN_STOP, &note) == STATUS_OK)
        directory_sync(directory);
    pthread_mutex_unlock(&checkpointer->saving);
    text_free(&note);
    return STATUS_OK;
}

CheckpointFigures checkpointer_figures(Checkpointer *checkpointer) {
    pthread_mutex_lock(&checkpointer->mutex);
    CheckpointFigures figures = checkpointer->figures;
    figures.age_seconds = (double)(clock_now() - checkpointer->saved.time) / SECOND;
    figures.unsaved_changes = transactions_committed() - checkpointer->saved.changes;
    pthread_mutex_unlock(&checkpointer->mutex);
    return figures;
}

void checkpointer_close(Checkpointer *checkpointer) {
    if (!checkpointer) return;
    stop_timer(checkpointer);
    lane_pool_close(&checkpointer->archive.device.transfer);
    if (checkpointer->archive.directory >= 0) close(checkpointer->archive.directory);
    free(checkpointer->archive.files.items);
    text_free(&checkpointer->manifest);
    free(checkpointer);
}
