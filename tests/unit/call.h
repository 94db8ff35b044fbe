// Runs an op on the test device.
#pragma once

#include "tests/unit/device.h"

// With the default parameters. A backward call wants every gradient.
Call forward_call(const char *op);
Call backward_call(const char *op);

void set_parameter(Call *call, const char *name, double value);
void set_choice(Call *call, const char *name, const char *choice);
double parameter_of(const Call *call, const char *name);
void set_parameter_text(Call *call, const char *name, const char *text);
bool has_choice(const Call *call, const char *name, const char *choice);

void describe_call(const Call *call);
// Describes the case, and gives the outputs, gradients and scratch poisoned memory.
void prepare_call(Call *call);
// Runs a planned call to its end, and returns the fault word.
uint64_t launch_call(const Call *call);
// Both, expecting no fault.
void run_call(Call *call);
