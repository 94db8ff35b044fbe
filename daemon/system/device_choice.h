// Opens the device that --device names.
#pragma once

#include "daemon/system/options.h"
#include "kernels/backend.h"

// `auto` takes the CPU only where there is no GPU. One that is there and unusable is a failure.
Status device_choice_open(const Options *options, Backend **backend);
