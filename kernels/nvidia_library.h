// cuBLAS, cuDNN and NVRTC are loaded on first use, so that the daemon starts without them.
#pragma once

#include "protocol/status.h"

// Looks for libNAME.so.MAJOR on the system's path, and then in the toolkit's usual folder. A
// failure says what to install. It is never unloaded, since it has handlers for the process's exit.
Status nvidia_library_open(const char *name, int major, void **library);
