"""Real models, as PyTorch modules and as ONNX files, for the tests and the benchmarks.

    module = real_models.module("minilm")
    path = real_models.onnx_file("minilm", "dynamo")
    feeds = real_models.feeds("minilm", batch=64, length=128)

The weights come from Hugging Face. With `pretrained=False` they are random, the same each time, and
no network is needed. Files are kept in TENSORD_TEST_MODELS, by default build/models. As a program,
this exports each NAME:EXPORTER that it is given.
"""

import argparse
import fcntl
import os
import shutil
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from harness import BUILD, DEVICE

FOLDER = Path(os.environ.get("TENSORD_TEST_MODELS", BUILD / "models"))
PRETRAINED = DEVICE == "cpu" and not os.environ.get("TENSORD_TEST_RANDOM_WEIGHTS")

# torch.onnx.export's settings. The exporter "hub" stands for a model's own `hub_file`.
EXPORTERS = {
    "dynamo": {"dynamo": True},
    "opset23": {"dynamo": True, "opset_version": 23},
    "torchscript": {"dynamo": False, "opset_version": 17},
}

SENTENCE = ("input_ids", "attention_mask")
SENTENCE_PAIR = (*SENTENCE, "token_type_ids")
IMAGE = ("pixel_values",)
OBSERVATION_SIZE = 17


@dataclass(frozen=True)
class Model:
    library: str  # transformers, timm, or none for a policy
    source: str  # its name on the hub
    inputs: tuple
    outputs: tuple
    architecture: str = ""  # the class in transformers
    config: dict = field(default_factory=dict)  # where the hub's differs from the class's default
    hub_file: tuple = ()


def _transformer(source, architecture, inputs, output="last_hidden_state", hub_file=(), **config):
    return Model("transformers", source, inputs, (output,), architecture, config, hub_file)


MODELS = {
    "discrete_policy": Model("", "", ("observation",), ("action", "log_probs", "value")),
    "gaussian_policy": Model("", "", ("observation",), ("mean", "std", "value")),
    "minilm": _transformer(
        "sentence-transformers/all-MiniLM-L6-v2",
        "BertModel",
        SENTENCE_PAIR,
        hub_file=("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        hidden_size=384,
        num_hidden_layers=6,
        intermediate_size=1536,
    ),
    "resnet18": Model("timm", "timm/resnet18.a1_in1k", IMAGE, ("logits",)),
    "dinov2": _transformer(
        "facebook/dinov2-small",
        "Dinov2Model",
        IMAGE,
        hidden_size=384,
        num_attention_heads=6,
        image_size=518,
        patch_size=14,
    ),
    "distilgpt2": _transformer(
        "distilbert/distilgpt2", "GPT2LMHeadModel", SENTENCE, "logits", n_layer=6
    ),
    "bert": _transformer("google-bert/bert-base-uncased", "BertModel", SENTENCE_PAIR),
    "distilbert": _transformer("distilbert/distilbert-base-uncased", "DistilBertModel", SENTENCE),
    "vit": _transformer(
        "google/vit-base-patch16-224", "ViTForImageClassification", IMAGE, "logits", num_labels=1000
    ),
    "resnet50": Model("timm", "timm/resnet50.a1_in1k", IMAGE, ("logits",)),
    "mobilenetv2": Model("timm", "timm/mobilenetv2_100.ra_in1k", IMAGE, ("logits",)),
}


def feeds(name, batch, length=16, padded=False, seed=0):
    """Inputs by name. If `padded`, each sentence but the first is shorter than `length`."""
    random = np.random.default_rng(seed)
    inputs = MODELS[name].inputs
    if inputs == IMAGE:
        return {"pixel_values": random.standard_normal((batch, 3, 224, 224), np.float32)}
    if "observation" in inputs:
        return {"observation": random.standard_normal((batch, OBSERVATION_SIZE), np.float32)}
    lengths = np.full((batch, 1), length)
    if padded:
        lengths[1:] = random.integers(1, length, (batch - 1, 1))
    mask = (np.arange(length) < lengths).astype(np.int64)
    arrays = {
        "input_ids": random.integers(1000, 30000, (batch, length)) * mask,
        "attention_mask": mask,
        "token_type_ids": (np.arange(length) >= (lengths + 1) // 2) * mask,
    }
    return {each: arrays[each] for each in inputs}


def pooling(name, loaded_as, masked=True):
    """A program that gives the mean of a sentence model's tokens, as `embedding`."""
    model = MODELS[name]

    def step(op, y, inputs, **parameters):
        return {"op": op, "inputs": inputs, "outputs": {"y": y}, "parameters": parameters}

    call = {
        "op": "model",
        "inputs": {each: each for each in model.inputs},
        "outputs": {model.outputs[0]: "tokens"},
        "parameters": {"name": loaded_as},
    }
    mean = [
        step("unsqueeze", "mask", {"x": "attention_mask"}, dim=2),
        step("mul", "kept", {"a": "tokens", "b": "mask"}),
        step("sum", "total", {"x": "kept"}, dim=1),
        step("sum", "count", {"x": "mask"}, dim=1),
        step("div", "embedding", {"a": "total", "b": "count"}),
    ]
    return {
        "inputs": [{"name": each, "datatype": "INT64", "shape": [-1, -1]} for each in model.inputs],
        "steps": [call, *(mean if masked else [step("mean", "embedding", {"x": "tokens"}, dim=1)])],
    }


def _policy(model):
    import torch
    from torch import nn

    def tower(outputs):
        hidden = [nn.Linear(OBSERVATION_SIZE, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()]
        return nn.Sequential(*hidden, nn.Linear(64, outputs))

    class Policy(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor, self.critic = tower(6), tower(1)
            self.log_std = nn.Parameter(torch.zeros(6))

        def forward(self, observation):
            scores, value = self.actor(observation), self.critic(observation).squeeze(-1)
            if "action" in model.outputs:
                return scores.argmax(-1), scores - scores.logsumexp(-1, keepdim=True), value
            return scores, self.log_std.exp().expand_as(scores), value

    return Policy()


def _from_transformers(model, pretrained):
    import transformers
    from torch import nn

    architecture = getattr(transformers, model.architecture)
    if pretrained:
        inner = architecture.from_pretrained(model.source)
    else:
        inner = architecture(architecture.config_class(**model.config))
    inner.config.use_cache = False

    class Positional(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = inner

        def forward(self, *inputs):
            return self.model(**dict(zip(model.inputs, inputs, strict=True)))[model.outputs[0]]

    return Positional()


def _disturb(module):
    """A new module has many equal weights, which exporters merge or drop, and no statistics."""
    import torch

    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.dim() == 1:
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
        norms = [each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1
        if norms:
            module.train()(torch.randn(4, 3, 224, 224))


def module(name, pretrained=PRETRAINED):
    """In evaluation mode. It takes the values of feeds() in order, and returns the outputs."""
    import torch

    model = MODELS[name]
    torch.manual_seed(0)
    if model.library == "transformers":
        made = _from_transformers(model, pretrained)
    elif model.library == "timm":
        import timm

        made = timm.create_model(model.source.removeprefix("timm/"), pretrained=pretrained)
    else:
        made = _policy(model)
    if not (pretrained and model.library):
        _disturb(made)
    return made.eval()


def _export(name, exporter, pretrained, path):
    import torch

    model = MODELS[name]
    examples = feeds(name, 2, 9, padded=True)
    free = {0: "batch", 1: "length"} if "input_ids" in examples else {0: "batch"}
    settings = dict(EXPORTERS[exporter])
    if settings["dynamo"]:
        shapes = (free,) * len(examples)
        settings["dynamic_shapes"] = (shapes,) if model.library == "transformers" else shapes
    else:
        settings["dynamic_axes"] = dict.fromkeys(model.inputs + model.outputs, free)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module(name, pretrained),
            tuple(map(torch.from_numpy, examples.values())),
            path,
            input_names=list(model.inputs),
            output_names=list(model.outputs),
            verbose=False,
            **settings,
        )


def onnx_file(name, exporter="dynamo", pretrained=PRETRAINED):
    """Its batch size and length are free. Any external data lies beside it."""
    folder = FOLDER / f"{name}-{exporter}{'' if pretrained else '-random'}"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            if exporter == "hub":
                from huggingface_hub import hf_hub_download

                shutil.copyfile(hf_hub_download(*MODELS[name].hub_file), partial / "model.onnx")
            else:
                _export(name, exporter, pretrained, partial / "model.onnx")
            partial.rename(folder)
    return folder / "model.onnx"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", metavar="NAME:EXPORTER")
    parser.add_argument("--random", action="store_true", help="with random weights")
    options = parser.parse_args()
    for each in options.files:
        print(onnx_file(*each.split(":"), pretrained=PRETRAINED and not options.random), flush=True)
