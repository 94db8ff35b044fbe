"""Teaches ResNet-18 the ten kinds of clothes in Fashion-MNIST, while it serves.

    sudo apt install dataset-fashion-mnist
    pip install ./clients/python huggingface-hub onnx safetensors tqdm
    python clients/examples/fashion.py [--export FILE]

Any client can call the model "fashion", which gets better each time that it is published. A second
run trains on.
"""

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np
import resnet
from numpy.typing import NDArray
from tqdm import tqdm

import tensord

Arrays = dict[str, NDArray[Any]]

FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = 10
BATCH, STEPS = 64, 400
LR = 5e-4


def read_part(part: str) -> Arrays:
    def read(kind: str, header: int) -> NDArray[Any]:
        file = FOLDER / f"{part}-{kind}-ubyte.gz"
        return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)

    return {
        "pixels": read("images-idx3", 16).reshape(-1, 28, 28),
        "labels": read("labels-idx1", 8).astype(np.int64),
    }


def load_data() -> tuple[Arrays, Arrays]:
    """The pictures to train on, and those that are held out."""
    return read_part("train"), read_part("t10k")


def batches(data: Arrays, steps: int) -> list[Arrays]:
    random, count = np.random.default_rng(1), len(data["labels"])
    order = np.concatenate([random.permutation(count) for _ in range(steps * BATCH // count + 1)])
    return [
        {name: array[rows] for name, array in data.items()}
        for rows in order[: steps * BATCH].reshape(steps, BATCH)
    ]


def learning_rate(step: int, steps: int) -> float:
    """It rises for the first tenth of the steps, and then falls to zero."""
    return LR * min(10 * step / steps, (steps + 1 - step) / (0.9 * steps), 1)


def accuracy(model: tensord.Model, data: Arrays, count: int | None) -> float:
    pixels, labels = data["pixels"][:count], data["labels"][:count]
    guesses = [model(pixels[i : i + 250]).argmax(1) for i in range(0, len(pixels), 250)]
    return float(np.mean(np.concatenate(guesses) == labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--held-out", type=int, help="test on only so many pictures")
    parser.add_argument("--precision", default="fp32", help="on a GPU, bf16 is faster")
    parser.add_argument("--export", type=Path, help="write the trained model to this ONNX file")
    options = parser.parse_args()
    td, (training, held_out) = tensord.connect(), load_data()

    model = td.load("fashion", resnet.onnx_file(CLASSES), precision=options.precision)
    p = td.program()
    loss = p.cross_entropy(p.model(model, pixels=p.input("pixels")), p.input("labels"))
    p.minimize(loss, td.adamw("fashion", model.weights))
    bar = tqdm(batches(training, options.steps), unit="step")
    for step, batch in enumerate(bar, 1):
        lr = learning_rate(step, options.steps)
        bar.set_postfix(loss=f"{p.run(**batch, lr=lr):.3f}", refresh=False)
        if step % 10 == 0 or step == options.steps:
            bar.set_description(f"version {model.publish()}")

    print(f"held-out accuracy {accuracy(model, held_out, options.held_out):.2%}")
    if options.export:
        options.export.write_bytes(model.export())


if __name__ == "__main__":
    main()
