"""Teaches MiniLM which of Debian's fortune files a saying is from, while it serves.

    sudo apt install fortunes
    pip install ./clients/python huggingface-hub 'tokenizers<1' tqdm
    python clients/examples/fortunes.py

The encoder is Hugging Face's ONNX file, and the head is two tensors. Any client can call both as
the model "fortunes", which gets better each time that it is published. A second run trains on.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tqdm import tqdm

import tensord

Arrays = dict[str, NDArray[Any]]

FOLDER = Path("/usr/share/games/fortunes")
CATEGORIES = ("art", "computers", "food", "law", "politics", "science", "songs-poems", "startrek")
SOURCE = "Xenova/all-MiniLM-L6-v2"
TOKENS, WIDTH = 48, 384
BATCH, STEPS = 16, 400
LR, HEAD_LR = 5e-5, 2e-3


def load_data() -> tuple[Arrays, Arrays]:
    """The sayings to train on, and the quarter that is held out."""
    labels = {
        " ".join(saying.split()): label
        for label, name in enumerate(CATEGORIES)
        for saying in (FOLDER / name).read_text("utf-8").split("\n%\n")
        if saying.strip()
    }
    tokenizer = Tokenizer.from_file(hf_hub_download(SOURCE, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    encodings = tokenizer.encode_batch(list(labels))
    data = {
        "ids": np.array([each.ids for each in encodings]),
        "mask": np.array([each.attention_mask for each in encodings]),
        "labels": np.array(list(labels.values())),
    }
    held_out, rest = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 4])
    return rows_of(data, rest), rows_of(data, held_out)


def rows_of(data: Arrays, rows: Any) -> Arrays:
    return {name: array[rows] for name, array in data.items()}


def batches(data: Arrays, steps: int) -> list[Arrays]:
    random, count = np.random.default_rng(1), len(data["labels"])
    order = np.concatenate([random.permutation(count) for _ in range(steps * BATCH // count + 1)])
    return [rows_of(data, rows) for rows in order[: steps * BATCH].reshape(steps, BATCH)]


def logits(p: tensord.Program, minilm: tensord.Model, head: list[tensord.Tensor]) -> Any:
    ids, mask = p.input("ids", "i8", (-1, -1)), p.input("mask", "i8", (-1, -1))
    tokens = p.model(minilm, ids, mask, token_type_ids=ids * 0, version="working")
    kept = mask.astype("f4")[..., None]
    return p.linear((tokens * kept).sum(1) / kept.sum(1), *head)


def accuracy(classifier: tensord.Model, data: Arrays) -> float:
    parts = (rows_of(data, slice(i, i + 64)) for i in range(0, len(data["labels"]), 64))
    guesses = [classifier(part["ids"], part["mask"]).argmax(1) for part in parts]
    return float(np.mean(np.concatenate(guesses) == data["labels"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--held-out", type=int, help="test on only so many sayings")
    parser.add_argument("--precision", default="fp32", help="on a GPU, bf16 is faster")
    options = parser.parse_args()
    td, (training, held_out) = tensord.connect(), load_data()

    file = hf_hub_download(SOURCE, "onnx/model.onnx")
    minilm = td.load("fortunes.encoder", file, precision=options.precision)
    head = [
        td.full("fortunes.weight", (len(CATEGORIES), WIDTH), if_absent=True),
        td.full("fortunes.bias", len(CATEGORIES), if_absent=True),
    ]
    serving = td.program()
    serving.output(logits=logits(serving, minilm, head))
    classifier = serving.save("fortunes", dynamic_batching=True)
    classifier.publish()  # freezes it, with the encoder's weights and the head

    p = td.program()
    groups = [{"params": minilm.weights, "lr": LR}, {"params": head, "lr": HEAD_LR}]
    loss = p.cross_entropy(logits(p, minilm, head), p.input("labels"))
    p.minimize(loss, td.adamw("fortunes", groups))
    bar = tqdm(batches(training, options.steps), unit="step")
    for step, batch in enumerate(bar, 1):
        bar.set_postfix(loss=f"{p.run(**batch):.3f}", refresh=False)
        if step % 10 == 0 or step == options.steps:
            bar.set_description(f"version {classifier.publish()}")

    tested = rows_of(held_out, slice(options.held_out))
    print(f"held-out accuracy {accuracy(classifier, tested):.2%}")


if __name__ == "__main__":
    main()
