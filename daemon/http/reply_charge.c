#include "daemon/http/reply_charge.h"

#include "daemon/http/spool.h"

// The blocks through which a spliced buffer is printed and sent.
enum { STREAMING_BYTES = 768 << 10 };

static size_t due_for(size_t bytes) {
    return bytes - min_size(bytes, HOST_ALLOWANCE);
}

static bool may_overdraw(ReplyCharge *charge) {
    if (charge->is_overdrawn || charge->context->commits > 0) return true;
    charge->is_overdrawn = !atomic_exchange(&charge->tenant->has_overdrawn_reply, true);
    return charge->is_overdrawn;
}

static Status grow(void *context, size_t bytes) {
    ReplyCharge *charge = context;
    const size_t more = due_for(charge->bytes + bytes) - charge->charged;
    const Status status = more > 0 ? tenant_charge_host_at_once(charge->tenant, more) : STATUS_OK;
    if (status != STATUS_OK && !may_overdraw(charge)) return status;
    if (status != STATUS_OK) tenant_charge_host_anyway(charge->tenant, more);
    charge->bytes += bytes;
    charge->charged += more;
    return STATUS_OK;
}

void reply_charge_open(ReplyCharge *charge, const Context *context, Body *body) {
    *charge = (ReplyCharge){context->tenant, context};
    body->text.meter = (Meter){grow, charge};
}

static void set_to(ReplyCharge *charge, size_t bytes) {
    const size_t due = due_for(bytes);
    if (due > charge->charged) tenant_charge_host_anyway(charge->tenant, due - charge->charged);
    if (due < charge->charged) tenant_refund_host(charge->tenant, charge->charged - due);
    charge->bytes = bytes;
    charge->charged = due;
}

static bool is_streamed(const Body *body, const Backend *backend) {
    size_t size = 0;
    return body->splice_count > 0 && !(backend->is_host && body_known_size(body, &size));
}

void reply_charge_settle(ReplyCharge *charge, Body *body) {
    if (!charge->tenant) return;
    body->text.meter = (Meter){0};
    set_to(charge, body->text.size + body->splice_count * sizeof(Splice) +
                       (is_streamed(body, charge->tenant->device->backend) ? STREAMING_BYTES : 0));
}

void reply_charge_close(ReplyCharge *charge) {
    set_to(charge, 0);
    if (charge->is_overdrawn) charge->tenant->has_overdrawn_reply = false;
    *charge = (ReplyCharge){0};
}
