"""Trains a 64-128-10 network with a learned soft_exponential on scikit-learn's digits.

The data, the order of the minibatches and a cursor into it are all resident, so one request takes
any number of steps. The network is then served as the model "digits".
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tensord

Arrays = dict[str, NDArray[Any]]

BATCH = 256
STEPS = 600
LR = 0.003


def load_data() -> Arrays:
    x, y = load_digits(return_X_y=True)
    split = train_test_split((x / 16).astype("f4"), y, test_size=0.25, random_state=0)
    data = dict(zip(("x", "test_x", "y", "test_y"), split, strict=True))
    random = np.random.default_rng(0)
    return data | {
        "batches": np.stack([random.permutation(len(data["x"]))[:BATCH] for _ in range(STEPS)])
    }


def starting_parameters() -> Arrays:
    random = np.random.default_rng(1)
    weights = {
        "w1": random.normal(0, 64**-0.5, (128, 64)),
        "w2": random.normal(0, 128**-0.5, (10, 128)),
    }
    zeros = {"b1": np.zeros(128), "alpha": np.zeros(128), "b2": np.zeros(10)}
    return {name: array.astype("f4") for name, array in (weights | zeros).items()}


def network(p: tensord.Program, x: tensord.Value, params: dict[str, tensord.Tensor]) -> Any:
    hidden = p.soft_exponential(p.linear(x, params["w1"], params["b1"]), params["alpha"])
    return p.linear(hidden, params["w2"], params["b2"])


def build(td: tensord.Client, data: Arrays) -> tensord.Program:
    """Stores the model, and returns the program that takes a training step."""
    params = td.put_all(starting_parameters(), "digits.")
    resident = td.put_all({name: data[name] for name in ("x", "y", "batches")}, "digits.")
    cursor = td.put("digits.cursor", [0])
    optimizer = td.adam("digits", params.values(), lr=LR)
    optimizer.reset()

    serving = td.program()
    scores = network(serving, serving.input("pixels", "f4", (-1, 64)), params)
    serving.output(digit=serving.argmax(scores), probabilities=serving.softmax(scores))
    serving.save("digits")

    p = td.program()
    rows = p.reshape(p.index_select(resident["batches"], cursor), shape=[-1])
    x, y = (p.index_select(resident[name], rows) for name in "xy")
    p.store(p.add(cursor, [1]), cursor)
    p.minimize(p.cross_entropy(network(p, x, params), y), optimizer)
    return p


def main() -> None:
    td, data = tensord.connect(), load_data()
    training = build(td, data)
    for steps in range(100, STEPS + 1, 100):
        print(f"step {steps}: loss {training.run(repeat=100):.4f}")
    right = td.model("digits")(data["test_x"]).digit == data["test_y"]
    print(f"{right.sum()} of {len(right)} held-out digits are right")


if __name__ == "__main__":
    main()
