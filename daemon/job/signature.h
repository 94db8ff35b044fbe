// Checks a function that is to be stored, by planning it with a symbol for each free dimension.
#pragma once

#include "daemon/store/linkage.h"
#include "daemon/store/stored_program.h"

// Refuses it unless a call could run as the tensors are now. It declares the outputs, and `holder`,
// which may be NULL, holds those tensors. One that is already sealed is only checked, and stays as
// it is.
Status signature_infer(Tenant *tenant, Function *function, const Linkage *linkage,
                       StoredProgram *holder);
