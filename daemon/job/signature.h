// Checks a program that is to be stored, by planning it with a symbol for each free dimension.
#pragma once

#include "daemon/store/stored_program.h"

// Refuses it unless a call could run as the tensors are now. It holds those tensors, and declares
// the outputs. One that is already sealed is only checked, and stays as it is.
Status signature_infer(StoredProgram *program);
