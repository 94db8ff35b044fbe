"""Embeds sentences with MiniLM, and finds those that are closest in meaning to each question.

    pip install ./clients/python huggingface-hub 'tokenizers<1'
    python clients/examples/search.py "What should I cook?" [--sentences FILE]

The model is Hugging Face's ONNX file. A stored program runs it and pools its tokens on the device,
so a sentence comes back as 384 numbers. The index stays in the daemon, and a search is one request.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensord

SOURCE = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
BATCH = 64

SENTENCES = (
    "Simmer the tomatoes with garlic and basil for twenty minutes.",
    "The central bank raised interest rates by a quarter of a point.",
    "Our puppy chewed through another pair of slippers.",
    "The striker scored twice in the last ten minutes.",
    "Heavy showers and strong winds are expected tomorrow afternoon.",
    "The process was killed because it ran out of memory.",
    "A night train leaves Vienna for Venice at half past nine.",
    "She practises the cello for two hours every morning.",
    "Jupiter's largest moon is bigger than Mercury.",
    "Take one tablet with water if the headache persists.",
    "Tulip bulbs should go into the ground before the first frost.",
    "The jury reached its verdict after three days.",
)
QUESTIONS = ("Is it going to rain?", "Why did my program crash?", "How do I make pasta sauce?")


def load_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(SOURCE, "tokenizer.json"))
    tokenizer.enable_truncation(MOST_TOKENS)
    tokenizer.enable_padding()
    return tokenizer


def tokenize(tokenizer: Tokenizer, sentences: Sequence[str]) -> dict[str, Any]:
    encodings = tokenizer.encode_batch(list(sentences))
    return {
        "ids": np.array([each.ids for each in encodings], np.int64),
        "mask": np.array([each.attention_mask for each in encodings], np.int64),
    }


def embedding(p: tensord.Program, minilm: tensord.Model) -> Any:
    """The mean of each sentence's tokens, scaled to a length of 1."""
    ids, mask = p.input("ids", "i8", (-1, -1)), p.input("mask", "i8", (-1, -1))
    tokens = p.model(minilm, input_ids=ids, attention_mask=mask, token_type_ids=ids * 0)
    total = (tokens * mask.astype("f4")[..., None]).sum(1)
    return total / (total**2).sum(1, keepdims=True).sqrt()


def store_embedder(td: tensord.Client, minilm: tensord.Model) -> tensord.Model:
    """Any client can call it as the model "embed", and calls of unequal lengths share batches."""
    p = td.program()
    p.output(embedding=embedding(p, minilm))
    return p.save("embed", dynamic_batching=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--sentences", type=Path, help="a text file with one on each line")
    parser.add_argument("--precision", default="fp32", help="on a GPU, fp16 is faster")
    options = parser.parse_args()
    lines = (
        options.sentences.read_text("utf-8-sig").splitlines() if options.sentences else SENTENCES
    )
    sentences = [line for line in lines if line.strip()]
    if not sentences:
        parser.error(f"{options.sentences} has no sentences")

    td, tokenizer = tensord.connect(), load_tokenizer()
    file = hf_hub_download(SOURCE, "onnx/model.onnx")
    minilm = td.load("minilm", file, precision=options.precision)
    embed = store_embedder(td, minilm)
    batches = (sentences[start : start + BATCH] for start in range(0, len(sentences), BATCH))
    index = td.put(np.concatenate([embed(**tokenize(tokenizer, batch)) for batch in batches]))

    search = td.program()
    scores, rows = search.topk(
        search.linear(embedding(search, minilm), index), k=min(3, len(sentences))
    )
    search.output(scores=scores, rows=rows)
    found = search.run(**tokenize(tokenizer, options.questions))
    for question, best, cosines in zip(options.questions, found.rows, found.scores, strict=True):
        print(question)
        for row, cosine in zip(best, cosines, strict=True):
            print(f"  {cosine:5.2f}  {sentences[row]}")


if __name__ == "__main__":
    main()
