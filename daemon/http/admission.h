// Whether a request may go on at all, and as which tenant.
#pragma once

#include "daemon/http/exchange.h"

// Once it is routed. Sets the exchange's account and tenant.
Status admit_request(Exchange *exchange);
