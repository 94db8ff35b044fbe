"""torch.compile takes seconds for each row, so the rows are dealt out to several processes.

They all compile first. Each then times its own rows when asked, while the others are idle.
"""

import multiprocessing
import os
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, wait
from functools import cache
from typing import Any

import torch
from rows import Row, Selection, select_rows
from timing import seconds_per_call, torch_batch
from variants import make_operands, whole_graph

MAX_PROCESSES = 14


def set_up_process(threads: int) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)


@cache
def compiled(selection: Selection, index: int) -> tuple[Row, Callable[..., Any]]:
    torch._dynamo.config.recompile_limit = 256
    row = select_rows(selection)[index]
    return row, torch.compile(whole_graph(row), dynamic=False, fullgraph=True)


def run_compiled(selection: Selection, index: int, timed: bool) -> float:
    row, function = compiled(selection, index)
    tensors = make_operands(row).tensors
    try:
        batch = torch_batch(lambda: function(*tensors), row.data.device)
        batch(1)
        return seconds_per_call(batch) if timed else 0
    except Exception as error:  # PyTorch's own do not all survive the way back
        raise RuntimeError(f"{type(error).__name__}: {error}") from None
    finally:
        tensors.clear()
        torch.cuda.empty_cache()


class Compilers:
    def __init__(self, selection: Selection, rows: list[Row], threads: int) -> None:
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        indices = [index for index, row in enumerate(rows) if row.compiles]
        count = min(MAX_PROCESSES, len(os.sched_getaffinity(0)), len(indices))
        context = multiprocessing.get_context("spawn")
        self.selection = selection
        self.pools = [
            ProcessPoolExecutor(1, context, set_up_process, (threads,)) for _ in range(count)
        ]
        self.owners = {index: self.pools[k % count] for k, index in enumerate(indices)}
        self.prepared = {index: self.submit(index, timed=False) for index in indices}
        wait(self.prepared.values())

    def submit(self, index: int, timed: bool) -> Future[float]:
        return self.owners[index].submit(run_compiled, self.selection, index, timed)

    def seconds(self, index: int) -> float:
        self.prepared[index].result()
        return self.submit(index, timed=True).result()

    def close(self) -> None:
        for pool in self.pools:
            pool.shutdown(wait=False)
