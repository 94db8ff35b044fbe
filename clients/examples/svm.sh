#!/usr/bin/env bash
# svm.sh FEATURES.npy LABELS.npy
# Trains the SVM of svm.py in one request, with nothing but curl. `svm.py --save-data DIR` writes the
# two files: 569 rows of 31 features, and a column of labels.
set -euo pipefail

send() {
    local method=$1 path=$2
    shift 2
    curl --silent --show-error --fail-with-body --request "$method" \
        "${TENSORD_URL:-http://127.0.0.1:8000}/v2/$path" "$@"
    echo
}

send PUT tensors/features --data-binary "@$1"
send PUT tensors/labels --data-binary "@$2"
send PUT 'tensors/w?shape=1,31&fill=0'
send PUT optimizers/one-request -d '{"params": ["w"], "lr": 0.01, "weight_decay": 0.175746924}'
send POST optimizers/one-request/reset >/dev/null

scores='{"op": "linear", "inputs": {"x": "features", "weight": "w"}, "outputs": {"y": "scores"}}'
hinge='"op": "squared_hinge_loss", "inputs": {"y_pred": "scores", "y_true": "labels"}'

send POST run -d '{"steps": ['"$scores, {$hinge}"',
    {"op": "minimize", "inputs": {"loss": "loss"}, "parameters": {"optimizer": "one-request"}}],
    "parameters": {"repeat": 500}}'

# The objective: |w|²/2 + 0.01·Σ hinge².
send POST run -d '{"steps": ['"$scores, {$hinge"', "parameters": {"reduction": "sum"}},
    {"op": "scale", "inputs": {"x": "loss"}, "outputs": {"y": "fit"}, "parameters": {"factor": 0.01}},
    {"op": "mul", "inputs": {"a": "w", "b": "w"}},
    {"op": "mean", "inputs": {"x": "y"}},
    {"op": "scale", "inputs": {"x": "y"}, "parameters": {"factor": 15.5}},
    {"op": "add", "inputs": {"a": "fit", "b": "y"}, "outputs": {"y": "objective"}}]}'
