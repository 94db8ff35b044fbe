#include "daemon/store/round.h"

#include "daemon/store/definition.h"

Status round_create(Tenant *tenant, size_t sum_bytes, Round **round) {
    *round = malloc(sizeof **round);
    if (!*round) return fail_out_of_host_memory();
    **round = (Round){tenant};
    return buffer_create_zeroed(tenant, sum_bytes, &(*round)->sums);
}

void round_destroy(Round *round) {
    if (!round) return;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): HASH_DEL moves the table's head on
    while (round->enrolled) round_withdraw(round, round->enrolled);
    buffer_release(round->sums);
    step_options_free(&round->options);
    tenant_refund_host(round->tenant, round->charged);
    free(round);
}

Status round_make_room(Round *round, size_t workers, const StepOptions *options) {
    workers += HASH_COUNT(round->enrolled);
    const size_t bytes =
        CHARGED_COPIES * (workers * MAX_NAME_BYTES + options->override_count * sizeof(Override));
    if (bytes <= round->charged) return STATUS_OK;
    TRY(tenant_charge_host(round->tenant, bytes - round->charged));
    round->charged = bytes;
    return STATUS_OK;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
bool round_has_worker(const Round *round, const char *name) {
    const Worker *worker = NULL;
    if (round) HASH_FIND_STR(round->enrolled, name, worker);
    return worker != NULL;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
Status round_enrol(Round *round, const char *name, Worker **worker) {
    Worker *added = calloc(1, sizeof *added + strlen(name) + 1);
    if (!added) return fail_out_of_host_memory();
    memcpy(added->name, name, strlen(name) + 1);
    HASH_ADD_STR(round->enrolled, name, added);
    if (!added->hh.tbl) {
        free(added);
        return fail_out_of_host_memory();
    }
    *worker = added;
    return STATUS_OK;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
void round_withdraw(Round *round, Worker *worker) {
    HASH_DEL(round->enrolled, worker); // NOLINT(clang-analyzer-*): it is in the table
    free(worker);
}
