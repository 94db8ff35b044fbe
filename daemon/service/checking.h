#pragma once

#include "daemon/command/function.h"

// Checks a definition's steps against its declared inputs, and declares the values that no step
// reads as its outputs. It looks at no tensor or optimizer, so every input must be declared.
Status definition_check(Function *function);
