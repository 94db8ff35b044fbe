// Finds all that keeps a file from running, as far as that can be seen without lengths.
#pragma once

#include "daemon/onnx/wiring.h"

// STATUS_UNSUPPORTED, with one sentence that lists them.
Status check_for_obstacles(const OnnxFile *file, const Wiring *wiring);
