// Triton's model repository: FOLDER/NAME/VERSION/model.onnx, perhaps with NAME/config.pbtxt. A name
// from a request or a config is only ever compared with what a folder lists.
#pragma once

#include "daemon/import/triton_config.h"
#include "daemon/service/loading.h"

// For the file that lies in the folder of that version.
LoadOptions triton_load_options(const TritonConfig *config, uint64_t version);

// Loads it from the folder, or else serves the model of that name again. `folder` may be NULL, and
// so may `config`, which takes the place of config.pbtxt.
Status repository_load(Context *context, const char *folder, const char *name,
                       const TritonConfig *config);

// One that fails is logged and left out. With no tenant, it only checks that the folder can be
// read.
Status repository_load_all(Tenant *tenant, const char *folder);

// Appends the name of each model, with its NUL.
Status repository_list(const char *folder, Text *names);
