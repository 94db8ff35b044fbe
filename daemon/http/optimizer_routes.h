#pragma once

#include "daemon/http/routes.h"
#include "daemon/service/optimizers.h"

// Makes an optimizer's description the reply.
OptimizerView reply_optimizer(Exchange *exchange);
