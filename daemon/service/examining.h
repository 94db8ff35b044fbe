// Makes a stored function fit to be called: checks it, declares its outputs, and finds whether its
// calls can be joined. The store cannot, since that takes a job's binding.
#pragma once

#include "daemon/store/model.h"

// Each does nothing the second time. The first is for a file that nobody else uses yet.
Status file_examine(ModelFile *file);
Status version_examine(ModelVersion *version);
// At the start, for what a checkpoint had. A version that is refused keeps the reason.
void models_examine_restored(Tenant *tenant);

// The program's function for its models as they are now, which is read again if one has another
// file. Release both whatever the result.
Status program_link(StoredProgram *program, bool needs_loaded, Function **function,
                    Linkage *linkage);
