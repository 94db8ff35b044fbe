// tensord --check: what a start with these options would find, and what to install.
#pragma once

#include "daemon/system/options.h"

// Prints a line for each finding. False if the daemon would not start.
bool checkup_run(const Options *options);
