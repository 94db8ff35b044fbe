// What a reply holds on the host, from when it is written until the client has read it.
//
// Three kinds are never refused: a small one, one that reports a change which has been made, and
// one at a time for each tenant. That last lets a full tenant list and read what it has. Such a
// reply grows only with the tenant's names, whose charge includes room for it.
#pragma once

#include "daemon/http/body.h"
#include "daemon/store/context.h"

// Zero is a closed one.
typedef struct {
    Tenant *tenant;
    const Context *context;
    size_t bytes;
    size_t charged;
    bool is_overdrawn;
} ReplyCharge;

// From now on the body's text is charged as it grows.
void reply_charge_open(ReplyCharge *charge, const Context *context, Body *body);
// For a body that is complete: keeps only what sending it takes.
void reply_charge_settle(ReplyCharge *charge, Body *body);
void reply_charge_close(ReplyCharge *charge);
