// Whether a graph's calls can be joined, and whether their lengths may differ, as far as its
// declared inputs tell. It decides which calls wait together. Each batch still has its own proof.
#pragma once

#include "daemon/graph/join_proof.h"

typedef struct JoinSurvey {
    bool joins_rows;
    size_t longest; // that calls are padded to; 0 if their lengths must be equal
    char obstacle[STATUS_MESSAGE_SIZE]; // to the first of those that fails; it may be empty
    struct {
        int length_axis; // its first free dimension after the rows, or 0
        Opening opening;
    } inputs[]; // by joined input
} JoinSurvey;

// The joined inputs' shapes are as declared, and their length axes are ignored. free() the survey.
Status survey_take(const Subject *declared, JoinSurvey **survey);
