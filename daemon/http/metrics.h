// Prometheus metrics. No label holds a name that a client chose; a tenant's is the operator's.
#pragma once

#include "daemon/service/service.h"

void traffic_add_request(RouteTraffic *route, Status status, Nanoseconds latency);

// One tenant's figures, or with NULL everyone's and the whole process's.
void metrics_print(Text *text, const Service *service, const Account *only);
