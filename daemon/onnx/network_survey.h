// Whether calls of a network can be joined.
#pragma once

#include "daemon/graph/survey.h"
#include "daemon/onnx/network.h"

// free() the survey.
Status network_survey(const Network *network, JoinSurvey **survey);
