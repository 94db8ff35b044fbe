#pragma once

#include "protocol/status.h"

#include <limits.h>

// tensord/ADDRESS under $XDG_STATE_HOME, for a daemon that first listens there.
Status default_state_path(const char *address, char path[static PATH_MAX]);
