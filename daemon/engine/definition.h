// An optimizer's definition, from and to JSON.
#pragma once

#include "daemon/store/claims.h"
#include "daemon/store/optimizer.h"
#include "protocol/json_document.h"

// What the document says, over `base` if there is one. Each parameter is claimed for writing, and
// has no state yet. Free the definition whatever the result.
Status definition_read(Definition *definition, JsonDocument *document, const Definition *base,
                       Claims *claims);

// The members of an object, with every default spelt out: equal definitions print alike.
void definition_print(Text *text, const Definition *definition);
// An object with only what was set, so that a group still follows a later change to the whole.
void definition_print_given(Text *text, const Definition *definition);
