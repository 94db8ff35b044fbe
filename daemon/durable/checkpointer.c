#include "daemon/durable/checkpointer.h"

#include "daemon/durable/log_writer.h"

#include <stdlib.h>

// How long the other tenants' checkpoints wait for one that has a step under way.
#define PATIENCE (50 * MILLISECOND)
#define PAUSE_AFTER_FAILURE (5 * SECOND)

struct Checkpointer {
    const char *path;
    Archive archive;
    Roster roster;
    Recovery recovery; // until it is restored
    LogWriter log;

    Nanoseconds interval;
    bool has_thread;
    pthread_t thread;
    atomic_bool is_closing;

    _Atomic Nanoseconds saved_time;
    _Atomic Nanoseconds last_duration;
    _Atomic uint64_t successes;
    _Atomic uint64_t failures;
};

static Status open_parts(Checkpointer *checkpointer) {
    Archive *archive = &checkpointer->archive;
    TRY(directory_open(checkpointer->path, &archive->directory));
    TRY(recovery_open(&checkpointer->recovery));
    return lane_pool_open(&archive->lane, archive->device->backend, LANE_TRANSFER, 1);
}

static Status about_directory(const Checkpointer *checkpointer, Status status) {
    return status_about(status, "state directory", checkpointer->path);
}

Status checkpointer_open(const char *path, Device *device, Roster roster, bool replays_anyway,
                         Checkpointer **checkpointer) {
    Checkpointer *opened = *checkpointer = malloc(sizeof *opened);
    if (!opened) return fail_out_of_host_memory();
    *opened = (Checkpointer){path, .roster = roster,
                             .recovery = {&opened->archive, roster, PURPOSE_START, replays_anyway},
                             .saved_time = clock_now()};
    archive_init(&opened->archive, device);
    log_writer_init(&opened->log, &opened->archive);
    return about_directory(opened, open_parts(opened));
}

uint64_t checkpointer_epoch(const Checkpointer *checkpointer) {
    return checkpointer->archive.epoch;
}

bool checkpointer_is_new(const Checkpointer *checkpointer) {
    return !checkpointer->recovery.manifest.state;
}

// One pass over the tenants.
typedef struct {
    bool is_patient;
    bool is_last;
    bool only_owed;
    bool has_left_any; // which then is owed one
    bool has_written;
} Pass;

static Status save_tenant(Archive *archive, Tenant *tenant, Pass *pass) {
    Shelf *shelf = tenant->shelf;
    if (pass->only_owed ? !shelf || !shelf->is_owed : !shelf && tenant->last_commit == 0)
        return STATUS_OK;
    TRY(archive_shelf(archive, tenant, &shelf));
    const Status status = shelf_save(
        archive, shelf, pass->is_patient ? NEVER : clock_now() + PATIENCE, pass->is_last);
    if (status != STATUS_BUSY) return status;
    shelf->is_owed = pass->has_left_any = true;
    return STATUS_OK;
}

// A tenant that cannot be saved does not hold back the others.
static Status run_pass(Checkpointer *checkpointer, Pass *pass) {
    Archive *archive = &checkpointer->archive;
    const Roster *roster = &checkpointer->roster;
    Backend *backend = archive->device->backend;
    if (backend->has_failed(backend)) return fail(STATUS_DEVICE_FAILED, "the device has failed");
    TRY(wal_check_usable(&archive->wal));
    Outcome outcome = {0};
    if (!pass->only_owed) outcome_capture(&outcome, wal_rotate(&archive->wal));
    pass->has_left_any = false;
    for (Tenant *tenant = NULL; (tenant = roster->next(roster->context, tenant));) {
        const Status status = save_tenant(archive, tenant, pass);
        if (status != STATUS_OK) outcome_capture(&outcome, status);
    }
    bool is_new = false;
    TRY(archive_publish(archive, &is_new));
    pass->has_written |= is_new;
    return outcome_report(&outcome);
}

static Status save_all(Checkpointer *checkpointer, Pass *pass) {
    LogWriter *log = &checkpointer->log;
    const Nanoseconds start = clock_now();
    const bool waits = pass->is_patient;
    const uint64_t bytes = pass->only_owed ? 0 : atomic_exchange(&log->backlog_bytes, 0);
    const Nanoseconds time = pass->only_owed ? 0 : atomic_exchange(&log->backlog_time, 0);
    pass->is_patient = false;
    Status status = run_pass(checkpointer, pass);
    if (status == STATUS_OK && pass->has_left_any && waits) {
        pass->is_patient = pass->only_owed = true;
        status = run_pass(checkpointer, pass);
    }
    if (status == STATUS_OK && !pass->has_left_any) checkpointer->saved_time = start;
    if (status == STATUS_OK && !pass->has_written) return STATUS_OK;
    checkpointer->last_duration = clock_now() - start;
    ++*(status == STATUS_OK ? &checkpointer->successes : &checkpointer->failures);
    if (status == STATUS_OK) return STATUS_OK;
    log->backlog_bytes += bytes;
    log->backlog_time += time;
    status_prefix_message("the checkpoint failed, and the last one and the log stand: ");
    log_line("%s", status_message());
    return status;
}

Status checkpointer_save(Checkpointer *checkpointer) {
    Pass pass = {.is_patient = true};
    const Status status = save_all(checkpointer, &pass);
    // A gate that it gave up on admits no write in place until some checkpoint has passed it.
    if (pass.has_left_any) checkpointer->log.journal.hasten(&checkpointer->log.journal);
    return status;
}

static void await_alarm(Checkpointer *checkpointer, Nanoseconds deadline) {
    const struct timespec until = clock_timespec(deadline);
    if (!checkpointer->is_closing) sem_clockwait(&checkpointer->log.alarm, CLOCK_MONOTONIC, &until);
}

static Nanoseconds next_interval(const Checkpointer *checkpointer) {
    return checkpointer->interval > 0 ? clock_now() + checkpointer->interval : NEVER;
}

static void *save_when_due(void *context) {
    Checkpointer *checkpointer = context;
    Nanoseconds next = next_interval(checkpointer);
    bool owes = false;
    while (!checkpointer->is_closing) {
        const bool is_due =
            atomic_exchange(&checkpointer->log.is_checkpoint_due, false) || clock_now() >= next;
        Pass pass = {.only_owed = !is_due};
        const bool has_failed = (is_due || owes) && save_all(checkpointer, &pass) != STATUS_OK;
        if (is_due) next = next_interval(checkpointer);
        owes = pass.has_left_any;
        for (const Nanoseconds end = clock_now() + PAUSE_AFTER_FAILURE;
             has_failed && !checkpointer->is_closing && clock_now() < end;)
            await_alarm(checkpointer, end);
        if (!checkpointer->log.is_checkpoint_due)
            await_alarm(checkpointer, owes ? clock_now() + PATIENCE : next);
    }
    return NULL;
}

static void stop_thread(Checkpointer *checkpointer) {
    if (!checkpointer->has_thread) return;
    checkpointer->is_closing = true;
    sem_post(&checkpointer->log.alarm);
    pthread_join(checkpointer->thread, NULL);
    checkpointer->has_thread = false;
}

// A start after a crash is held to the limit that the log was written under. If this fails, the
// next checkpoint makes up for it.
static void publish_limit(Archive *archive) {
    bool is_new = false;
    archive->stagings++;
    (void)archive_publish(archive, &is_new);
}

// Nothing is logged until a manifest of this format is there: an older release would not read it.
static Status take_over(Checkpointer *checkpointer) {
    Archive *archive = &checkpointer->archive;
    const Recovery *recovery = &checkpointer->recovery;
    TRY(wal_open(&archive->wal, archive->directory, &recovery->log.extent));
    // What it has read may have been renamed and not synced, and the sweep relies on it.
    TRY(directory_sync(archive->directory));
    TRY(archive_sweep(archive));
    const bool is_current = recovery->manifest.format == STATE_FORMAT;
    if (recovery->may_have_lost || !is_current) {
        archive->stagings++;
        // Otherwise a failure costs only another new epoch at the next start.
        const Status status = checkpointer_save(checkpointer);
        if (!is_current) TRY(status);
    } else {
        checkpointer->log.is_checkpoint_due = recovery->record_count > 0;
        if (recovery->memory_limit != archive->device->memory_limit) publish_limit(archive);
    }
    return file_remove(archive->directory, CLEAN_STOP);
}

Status checkpointer_restore(Checkpointer *checkpointer, Replayer replayer, Nanoseconds interval) {
    Recovery *recovery = &checkpointer->recovery;
    TRY(about_directory(checkpointer, recovery_run(recovery, replayer)));
    if (recovery->record_count > 0)
        log_line("replayed %zu records of the log", recovery->record_count);
    TRY(about_directory(checkpointer, take_over(checkpointer)));
    recovery_close(recovery);
    checkpointer->archive.device->journal = &checkpointer->log.journal;
    checkpointer->interval = interval;
    checkpointer->has_thread =
        pthread_create(&checkpointer->thread, NULL, save_when_due, checkpointer) == 0;
    return checkpointer->has_thread ? STATUS_OK : fail_out_of_host_memory();
}

Status checkpointer_finish(Checkpointer *checkpointer) {
    stop_thread(checkpointer);
    // Transactions that were admitted before the stop end first, or the log would not be empty.
    const Roster *roster = &checkpointer->roster;
    for (Tenant *tenant = NULL; (tenant = roster->next(roster->context, tenant));)
        while (!gate_is_empty(&tenant->gate)) clock_sleep(MILLISECOND);
    return save_all(checkpointer, &(Pass){.is_patient = true, .is_last = true});
}

CheckpointFigures checkpointer_figures(Checkpointer *checkpointer) {
    const Archive *archive = &checkpointer->archive;
    return (CheckpointFigures){(double)(clock_now() - checkpointer->saved_time) / SECOND,
                               (double)checkpointer->last_duration / SECOND,
                               archive->device->unsaved.changes,
                               checkpointer->successes,
                               checkpointer->failures,
                               archive->written_bytes,
                               archive->wal.syncs,
                               checkpointer->log.written_bytes,
                               (double)checkpointer->log.backlog_time / SECOND,
                               archive->wal.has_failed};
}

void checkpointer_close(Checkpointer *checkpointer) {
    if (!checkpointer) return;
    stop_thread(checkpointer);
    checkpointer->archive.device->journal = NULL;
    recovery_close(&checkpointer->recovery);
    archive_close(&checkpointer->archive);
    free(checkpointer);
}
