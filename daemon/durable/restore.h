// Fills a tenant from its checkpoint. Nobody else uses it meanwhile, so few locks are taken.
// A request's limits do not apply: what was accepted opens, even if an option has since been
// lowered.
#pragma once

#include "daemon/durable/loader.h"

// `description` is what a snapshot wrote.
Status tenant_restore(ItemSource *source, const json_t *description);

// Replaces a tensor's bytes, and nothing else of it.
Status tensor_restore_bytes(Tenant *tenant, const char *name, const Contents *contents);
// That it had been unused for so long. One that is not there is no error.
void tensor_restore_idle(Tenant *tenant, const char *name, Nanoseconds idle);
// When all is restored: the time that a daemon was not running does not count, and a session's
// ttl starts afresh.
void tenant_resume_ttls(Tenant *tenant);

// Reads what receipt_print_start() wrote.
Status receipt_parse(json_t *record, SavedReceipt *receipt);
