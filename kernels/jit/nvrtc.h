// NVIDIA's run-time compiler. It needs no GPU.
#pragma once

#include "protocol/text.h"

#include <stdint.h>

typedef struct Nvrtc Nvrtc;

// Loads libnvrtc.so.MAJOR, to compile for a GPU such as 90. It fails if that cannot be done.
Status nvrtc_open(int major, int architecture, Nvrtc **opened);
void nvrtc_close(Nvrtc *nvrtc);
// As "NVRTC 13.0".
const char *nvrtc_version(const Nvrtc *nvrtc);
// A hash of all that a binary depends on, but for its source.
uint64_t nvrtc_fingerprint(const Nvrtc *nvrtc);
// Any thread may call it. The source may include the headers and the formulas in kernels/.
Status nvrtc_compile(const Nvrtc *nvrtc, const char *source, Text *binary);
