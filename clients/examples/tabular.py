"""Classifies the Wisconsin breast cancer data from the bins that its 30 columns fall in.

Each column has its own quantiles, and each of its bins an embedding. All the training is one
request, whose runs draw their own batches and dropout masks. The model "tabular" takes raw rows.
"""

from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import tensord
from tensord import Tensor, Value

COLUMNS = 30
BINS = 8
WIDTH = 4  # of an embedding
HIDDEN = 64
BATCH = 64
STEPS = 500


def load_data() -> Any:
    """The training rows, the held-out rows, and the labels of each."""
    x, y = load_breast_cancer(return_X_y=True)
    return train_test_split(x.astype("f4"), y, test_size=0.25, random_state=0)


def starting_weights() -> dict[str, Any]:
    random, features = np.random.default_rng(0), COLUMNS * WIDTH
    weights = {
        "embeddings": random.normal(0, 0.02, (COLUMNS * BINS, WIDTH)),
        "w1": random.normal(0, features**-0.5, (HIDDEN, features)),
        "gain": np.ones(HIDDEN),
        "shift": np.zeros(HIDDEN),
        "w2": np.zeros((2, HIDDEN)),
        "b2": np.zeros(2),
    }
    return {name: array.astype("f4") for name, array in weights.items()}


def network(x: Value, edges: Tensor, w: dict[str, Tensor], dice: Tensor | None = None) -> Any:
    """It drops features only if it has a generator."""
    tokens = x.digitize(edges) + BINS * np.arange(COLUMNS)
    features = tokens.embedding(w["embeddings"]).reshape(-1, COLUMNS * WIDTH)
    if dice:
        features = features.dropout(dice, p=0.5)
    hidden = features.linear(w["w1"]).layer_norm(w["gain"], w["shift"]).gelu()
    return hidden.linear(w["w2"], w["b2"])


def main() -> None:
    td = tensord.connect()
    x, test_x, y, test_y = load_data()
    data = td.put_all({"x": x, "y": y}, "tabular.")
    edges = td.quantile_boundaries(data["x"], count=BINS - 1, dim=0, store="tabular.edges")
    weights = td.put_all(starting_weights(), "tabular.")
    dice = td.generator("tabular.dice", seed=0)
    optimizer = td.adamw("tabular", weights.values(), lr=0.002, weight_decay=0.1)
    optimizer.reset()

    p = td.program()
    rows = p.randint(high=len(x), shape=[BATCH], generator=dice)
    scores = network(p.value(data["x"])[rows], edges, weights, dice)
    p.minimize(scores.cross_entropy(p.value(data["y"])[rows], label_smoothing=0.1), optimizer)
    print(f"loss {p.run(repeat=STEPS):.4f} after {STEPS} steps")

    p = td.program()
    p.output(label=network(p.input("rows", "f4", (-1, COLUMNS)), edges, weights).argmax(-1))
    right = p.save("tabular")(test_x) == test_y
    print(f"{right.sum()} of {len(right)} held-out rows are right")


if __name__ == "__main__":
    main()
