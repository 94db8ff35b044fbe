// --check-state and --salvage. Neither changes the directory that it reads, and each logs what it
// finds.
#pragma once

#include "daemon/service/service.h"

// The service has no state directory of its own.
Status service_check_state(Service *service, const char *path);
// Copies all that is whole into the service's state directory, which must be new.
Status service_salvage(Service *service, const char *path, ReplyPacker *packer);
