// The metrics of queues, batches and device time, for tenants and the models that they have called.
//
// A metric's samples have to stand together, so each is collected apart and then all are appended.
#pragma once

#include "daemon/service/accounts.h"

enum { LOAD_FAMILIES = 11 };

typedef struct {
    Text families[LOAD_FAMILIES];
} LoadMetrics;

void load_metrics_open(LoadMetrics *metrics, Meter meter);
void load_metrics_add(LoadMetrics *metrics, const Account *account);
// It frees them too.
void load_metrics_append(LoadMetrics *metrics, Text *text);
