#include "daemon/service/rescue.h"

#include "daemon/system/log.h"

typedef struct {
    size_t losses;
    size_t records;
    int format;
} Findings;

static Status read_open(Recovery *recovery, const char *path, ReplyPacker *packer) {
    TRY(directory_open_to_read(path, &recovery->archive->directory));
    TRY(recovery_open(recovery));
    if (!recovery->manifest.state && recovery->damage.count == 0 && recovery->record_count == 0)
        return fail(STATUS_NOT_FOUND, "it has no " MANIFEST ", and no data");
    return recovery_run(recovery, replayer_with(&packer));
}

static Status read_directory(Service *service, const char *path, Purpose purpose,
                             ReplyPacker *packer, Findings *findings) {
    Archive archive;
    archive_init(&archive, &service->device);
    Recovery recovery = {&archive, service_roster(service), purpose,
                         service->options->replay_anyway};
    service->device.is_restoring = true;
    const Status status = read_open(&recovery, path, packer);
    *findings = (Findings){recovery.damage.count, recovery.record_count, recovery.manifest.format};
    recovery_close(&recovery);
    archive_close(&archive);
    return status_about(status, "state directory", path);
}

Status service_check_state(Service *service, const char *path) {
    Findings findings;
    TRY(read_directory(service, path, PURPOSE_CHECK, NULL, &findings));
    if (findings.losses > 0)
        return fail(STATUS_BAD_DATA,
                    "%s is damaged. \"tensord --salvage %s --state-dir NEW\" copies what is whole",
                    path, path);
    log_line("%s is whole. It has format %d, and %zu records to replay", path, findings.format,
             findings.records);
    return STATUS_OK;
}

Status service_salvage(Service *service, const char *path, ReplyPacker *packer) {
    const char *to = service->options->state_dir;
    if (!checkpointer_is_new(service->checkpointer))
        return fail(STATUS_CONFLICT, "%s holds state already; --salvage needs a new --state-dir",
                    to);
    Findings findings;
    TRY(read_directory(service, path, PURPOSE_SALVAGE, packer, &findings));
    TRY(checkpointer_restore(service->checkpointer, (Replayer){0}, 0));
    size_t tensors = 0;
    for (const Account *account = service->accounts.first; account; account = account->next)
        tensors += account->tenant.tensor_count;
    log_line("copied %zu tensors, and %zu bytes in all, to %s. %zu losses are listed above",
             tensors, (size_t)service->device.memory_used, to, findings.losses);
    return STATUS_OK;
}
