// A daemon within the fuzzer's process: on one CPU thread, with little memory, and new each time.
#pragma once

#include "daemon/service/service.h"

// `state_dir` may be NULL. Close the service whatever the result.
Status small_service_open(Service *service, const char *state_dir);
// The same, but nothing is restored yet.
Status small_service_prepare(Service *service, const char *state_dir);
