// A step's options, from and to JSON.
#pragma once

#include "daemon/command/step_options.h"
#include "daemon/import/parameters.h"

// Which parameters a call takes.
typedef enum {
    TAKES_REPEAT = 1,
    TAKES_OPTIMIZER = 2,
    TAKES_UPDATE = 4, // the settings, `grad_scale`, `expected_step` and `worker`
    OPTIONS_OF_TRAINING = TAKES_REPEAT | TAKES_OPTIMIZER | TAKES_UPDATE,
} OptionKinds;

// Adds to `options`, whose optimizer's name then lies in the document.
Status step_options_read(StepOptions *options, Parameters given, unsigned kinds);
// Whether any call takes a parameter of that name.
bool step_options_include(const char *key);
// The scale and the overrides, none of which is repeated. It appends nothing if there are none.
void step_options_print(Text *text, const StepOptions *options);
