"""Four Ray workers fit a linear model whose optimizer is sharded over the given daemons.

Ray runs a task again if its worker dies. The task names its step and its worker, so a shard that
has had that gradient does not take it twice.
"""

import argparse
import os
import signal
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import tensord

Arrays = dict[str, NDArray[Any]]

WORKERS = 4
STEPS = 40
TRUTH = np.linspace(-1, 1, 60).reshape(20, 3)
START = {"weight": np.zeros((20, 3)), "bias": np.zeros(3)}
SETTINGS = {"lr": 0.1, "accumulate": WORKERS}


def gradients(params: Arrays, step: int, worker: int) -> Arrays:
    x = np.random.default_rng([step, worker]).normal(size=(64, 20))
    errors = x @ params["weight"] + params["bias"] - (x @ TRUTH + 0.5)
    return {"weight": x.T @ errors / len(x), "bias": errors.mean(axis=0)}


def work(
    optimizer: tensord.ShardedOptimizer, params: Arrays, step: int, worker: int, fuse: Path | None
) -> None:
    optimizer.step(gradients(params, step, worker), step, worker=worker)
    if fuse and step == STEPS // 2 and worker == 0 and fuse.exists():
        fuse.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def train(urls: list[str], fuse: Path | None = None) -> Arrays:
    """One worker dies after it has submitted if the file `fuse` exists."""
    optimizer = tensord.ShardedOptimizer(urls, "regression", START, **SETTINGS)
    task = ray.remote(work).options(max_retries=3)
    step, params = optimizer.parameters()
    while step < STEPS:
        # A retry gets the same parameters, though some shards may have moved on.
        shared = ray.put(params)
        ray.get([task.remote(optimizer, shared, step, worker, fuse) for worker in range(WORKERS)])
        step, params = optimizer.parameters()
    return params


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+", metavar="URL")
    parser.add_argument(
        "--fuse", type=Path, metavar="FILE", help="kill a worker once, and delete this"
    )
    options = parser.parse_args()
    ray.init(
        address="local", num_cpus=WORKERS, include_dashboard=False, object_store_memory=100 << 20
    )
    params = train(options.urls, options.fuse)
    ray.shutdown()
    error = np.abs(params["weight"] - TRUTH).max()
    print(f"after {STEPS} steps the weights are within {error:.3f} of the truth")


if __name__ == "__main__":
    main()
