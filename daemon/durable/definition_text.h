// An optimizer's definition as the JSON that defines it. The manifest keeps both forms.
#pragma once

#include "daemon/store/definition.h"

// The members of an object, with every default spelt out: equal definitions print alike.
void definition_print(Text *text, const Definition *definition);
// An object with only what was set, so that a group still follows a later change to the whole.
void definition_print_given(Text *text, const Definition *definition);
