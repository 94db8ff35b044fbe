// Many tensors in one safetensors file.
#pragma once

#include "clients/cli/command.h"

// Writes those whose names start with --prefix where -o says, without the prefix, as `put` adds it.
Status download_collection(Invocation *invocation);
