"""Trains a linear SVM on the Wisconsin breast cancer data, which scikit-learn ships.

The daemon holds the weights and Adam's state, and computes the loss and its gradient. This
process does the two matrix products. svm.sh does it all in the daemon.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer

import tensord

Array = NDArray[np.float64]

C = 0.01
STEPS = 500
# What LinearSVC(C=0.01, fit_intercept=False) reaches on the same columns.
OPTIMUM = 0.752148
RIGHT_AT_OPTIMUM = 561


def load_data() -> tuple[Array, Array]:
    """Standardised columns and a column of ones, and labels of -1 and +1."""
    x, y = load_breast_cancer(return_X_y=True)
    standardised = (x - x.mean(axis=0)) / x.std(axis=0)
    return np.column_stack([standardised, np.ones(len(x))]), 2.0 * y - 1


def train(td: tensord.Client, features: Array, labels: Array) -> Array:
    rows, columns = features.shape
    weights = np.zeros(columns, "f4")
    w, y_true = td.put("svm.w", weights), td.put("svm.labels", labels.astype("f4"))
    # With this decay, the mean loss has the same minimum as |w|²/2 + C·Σ hinge².
    optimizer = td.adam("svm", [w], lr=0.01, weight_decay=1 / (C * rows))
    optimizer.reset()
    for _ in range(STEPS):
        _, slopes = td.squared_hinge_loss_grad((features @ weights).astype("f4"), y_true)
        weights = optimizer.step({w: slopes @ features}, outputs=[w]).params[w.name]
    return weights.astype(np.float64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save-data", type=Path, metavar="DIR", help="only write svm.sh's files")
    folder = parser.parse_args().save_data
    features, labels = load_data()
    if folder:
        np.save(folder / "features.npy", features.astype("f4"))
        np.save(folder / "labels.npy", labels[:, None].astype("f4"))
        return
    td = tensord.connect()
    weights = train(td, features, labels)

    margins = labels * (features @ weights)
    objective = weights @ weights / 2 + C * np.sum(np.maximum(0, 1 - margins) ** 2)
    right = np.sum(margins > 0)
    device = td.info()["device"]
    print(f"{STEPS} steps on {device}: objective {objective:.6f}, {right} of {len(labels)} right")
    if round(objective, 6) != OPTIMUM or right != RIGHT_AT_OPTIMUM:
        sys.exit(f"the optimum is {OPTIMUM}, with {RIGHT_AT_OPTIMUM} right")


if __name__ == "__main__":
    main()
