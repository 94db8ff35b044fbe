"""Calls a model with tritonclient, over and over, while something else goes on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype


def _call_until(is_over, server, model, feeds, pause):
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
        for name, array in feeds.items()
    ]
    for each in inputs:
        each.set_data_from_numpy(feeds[each.name()])
    replies = []
    with triton.InferenceServerClient(server.address) as client:
        while not client.is_model_ready(model):
            if is_over.wait(0.01):
                return replies
        is_last = False
        while not is_last:
            is_last = is_over.wait(pause)
            result = client.infer(model, inputs)
            reply = result.get_response()
            output = result.as_numpy(reply["outputs"][0]["name"])
            replies.append((int(reply["model_version"]), output))
    return replies


@contextmanager
def calling(server, model, feeds, pause=0.0):
    """From when the model is ready until after the block, at whose end a failed call raises.

    The list that it gives then has each reply's version and first output.
    """
    is_over, replies = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(_call_until, is_over, server, model, feeds, pause)
        try:
            yield replies
        finally:
            is_over.set()
        replies += calls.result()
