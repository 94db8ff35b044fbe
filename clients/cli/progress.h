// A bar on standard error, if that is a terminal, for a transfer that is large or slow.
#pragma once

#include <stddef.h>

void progress_show(void *context, size_t done, size_t total);
// Takes it off the screen.
void progress_end(void);
