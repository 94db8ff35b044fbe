// Programs as C strings, with ' for ".
#pragma once

#define RUN "POST /v2/run"

#define OP(op, inputs, outputs) "{'op':'" op "','inputs':{" inputs "},'outputs':{" outputs "}}"
#define OP_WITH(op, inputs, outputs, parameters)                                                   \
    "{'op':'" op "','inputs':{" inputs "},'outputs':{" outputs "},'parameters':{" parameters "}}"
#define UNARY(op, x, y) OP(op, "'x':'" x "'", "'y':'" y "'")
#define BINARY(op, a, b, y) OP(op, "'a':'" a "','b':'" b "'", "'y':'" y "'")
#define MINIMIZE(loss)                                                                             \
    "{'op':'minimize','inputs':{'loss':'" loss "'},'parameters':{'optimizer':'opt'}}"

// The mean of w * w, minimized. Its gradient is w itself for two elements.
#define SHRINK                                                                                     \
    BINARY("mul", "w", "w", "squares") "," UNARY("mean", "squares", "loss") "," MINIMIZE("loss")
#define HALVING "{'params':['w'],'algorithm':'sgd','lr':0.5}"
