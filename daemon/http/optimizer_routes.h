#pragma once

#include "daemon/http/routes.h"
#include "daemon/service/optimizers.h"

SlotDescriber optimizer_describe;
// Makes an optimizer's description the reply.
OptimizerView reply_optimizer(Exchange *exchange);
