// A GPU hides arithmetic behind its memory, and a CPU does not. So there some terms are better
// stored than computed again.
#pragma once

#include "daemon/graph/terms.h"

// Sets each term's `work`, and has those stored that a broadcast would make a kernel repeat.
void terms_weigh_for_host(Terms *terms);
