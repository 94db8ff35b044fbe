#pragma once

#include "protocol/text.h"

// Appends a file that an option names.
Status system_file_read(const char *path, Text *text);
