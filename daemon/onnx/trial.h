// Translates a new network with sample lengths, so that what cannot run is refused at once.
#pragma once

#include "daemon/onnx/wiring.h"

// Gives the network its outputs: as the file declares them, but for what the trial shows to be
// otherwise.
Status try_network(Blueprint *blueprint, const OnnxFile *file, const Wiring *wiring);
