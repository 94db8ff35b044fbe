#pragma once

#include "protocol/status.h"

#include <limits.h>
#include <stdbool.h>

// tensord/ADDRESS under $XDG_STATE_HOME, for a daemon that first listens there.
Status default_state_path(const char *address, char path[static PATH_MAX]);
// tensord under $XDG_CACHE_HOME, or NULL if there is no home folder.
const char *default_cache_path(char path[static PATH_MAX]);

// The path, or the nearest folder above it that is there. The result may lie in `copy`.
const char *nearest_existing(const char *path, char copy[static PATH_MAX]);
// Whether it is that folder, or would be created in it.
bool path_lies_in(const char *path, const char *folder);
