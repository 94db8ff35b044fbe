"""Trains a linear SVM on the Wisconsin breast cancer data, which scikit-learn ships.

The daemon holds the weights and Adam's state, and computes the loss and its gradient. This
process does the two matrix products, and needs nothing but HTTP.
"""

import argparse
import http.client
import json
import os
import sys
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer

Array = NDArray[np.float64]

C = 0.01
STEPS = 500
# What LinearSVC(C=0.01, fit_intercept=False) reaches on the same columns.
OPTIMUM = 0.752148
RIGHT_AT_OPTIMUM = 561


class Tensord:
    def __init__(self, url: str) -> None:
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc)

    def call(self, method: str, path: str, body: object = None) -> Any:
        self.connection.request(method, path, None if body is None else json.dumps(body).encode())
        reply = self.connection.getresponse()
        content = json.load(reply)
        if reply.status != http.client.OK:
            sys.exit(f"{method} {path}: {content['error']}")
        return content

    def infer(self, path: str, inputs: dict[str, object], output: str) -> Array:
        reply = self.call("POST", path, {"inputs": inputs, "outputs": [output]})
        return np.array(reply["outputs"][0]["data"], dtype=np.float64)


def load_data() -> tuple[Array, Array]:
    """Standardised columns and a column of ones, and labels of -1 and +1."""
    x, y = load_breast_cancer(return_X_y=True)
    standardised = (x - x.mean(axis=0)) / x.std(axis=0)
    return np.column_stack([standardised, np.ones(len(x))]), 2.0 * y - 1


def train(tensord: Tensord, features: Array, labels: Array) -> Array:
    rows, columns = features.shape
    weights = np.zeros(columns)
    tensord.call("PUT", "/v2/tensors/svm.labels", labels.tolist())
    tensord.call("PUT", "/v2/tensors/svm.w", weights.tolist())
    # With this decay, the mean loss has the same minimum as |w|²/2 + C·Σ hinge².
    settings = {"params": ["svm.w"], "lr": 0.01, "weight_decay": 1 / (C * rows)}
    tensord.call("PUT", "/v2/optimizers/svm", settings)
    tensord.call("POST", "/v2/optimizers/svm/reset")
    for _ in range(STEPS):
        batch = {"y_pred": (features @ weights).tolist(), "y_true": "svm.labels"}
        slopes = tensord.infer("/v2/models/squared_hinge_loss_grad/infer", batch, "grad_y_pred")
        gradient = {"svm.w": (slopes @ features).tolist()}
        weights = tensord.infer("/v2/optimizers/svm/step", gradient, "svm.w")
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default=os.environ.get("TENSORD_URL", "http://127.0.0.1:8000"))
    tensord = Tensord(parser.parse_args().url)
    features, labels = load_data()
    weights = train(tensord, features, labels)

    margins = labels * (features @ weights)
    objective = weights @ weights / 2 + C * np.sum(np.maximum(0, 1 - margins) ** 2)
    right = np.sum(margins > 0)
    device = tensord.call("GET", "/v2")["device"]
    print(f"{STEPS} steps on {device}: objective {objective:.6f}, {right} of {len(labels)} right")
    if round(objective, 6) != OPTIMUM or right != RIGHT_AT_OPTIMUM:
        sys.exit(f"the optimum is {OPTIMUM}, with {RIGHT_AT_OPTIMUM} right")


if __name__ == "__main__":
    main()
