"""A step that a signal, another thread or a lost reply comes between. p = 1, lr = 0.1."""

import copy
import gc
import os
import sys
import threading

import pytest
import torch
from harness import DEVICE
from torch_links import near, parameter, take_steps

import tensord.torch
from tensord._transport import Transport


class Interrupter:
    """Runs a signal's handler at the client's line number `count`, counted as they run."""

    def __init__(self, count, handler):
        self.left = count
        self.handler = handler

    def __call__(self, frame, event, _):
        if not frame.f_globals["__name__"].startswith("tensord.torch"):
            return None
        if event == "line" and frame.f_code.co_name != "_outside_inference":
            self.left -= 1
            if self.left == 0:
                self.handler()
        return self


def ctrl_c():
    raise KeyboardInterrupt


def interrupted(optimizer, count, handler=ctrl_c):
    former = sys.gettrace()
    sys.settrace(Interrupter(count, handler))
    try:
        optimizer.step()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(former)
        torch.set_grad_enabled(True)
    return False


@pytest.mark.parametrize("change", ["none", "held state", "new parameter", "new type"])
def test_ctrl_c_at_any_line_leaves_a_whole_step_or_none(adam, td, change):
    stride = int(os.environ.get("TENSORD_TEST_STRIDE", "1" if change == "none" else "17"))
    outcomes = set()
    for count in range(1, 10_000, stride):
        flat = torch.ones(2, device=DEVICE)
        params = [parameter(), torch.nn.Parameter(flat[:1])]
        optimizer = adam(params)
        take_steps(optimizer)
        held = optimizer.state[params[0]] if change == "held state" else None
        if change == "new parameter":
            optimizer.param_groups[0]["params"].append(extra := parameter())
            extra.grad = torch.ones_like(extra)
        if change == "new type":
            torch.nn.ParameterList(params[:1]).double()
        if not interrupted(optimizer, count):
            break
        steps = round((1 - params[0].item()) / 0.1)
        outcomes.add(steps)
        take_steps(optimizer)
        for param, taken in zip(optimizer.param_groups[0]["params"], [steps + 1] * 2 + [steps]):  # noqa: B905
            assert param.item() == near(1 - 0.1 * taken), count
            entry = held if held and param is params[0] else optimizer.state[param]
            assert (entry["step"], entry["exp_avg"].item()) == (taken, near(1 - 0.9**taken)), count
        optimizer.close()
    optimizer.close()
    gc.collect()
    assert outcomes == {1, 2}
    assert td.tensors("torch-") == []


@pytest.mark.parametrize("change", ["none", "look", "new parameter"])
def test_a_signal_handler_saves_a_checkpoint_at_any_line(adam, change):
    stride = int(os.environ.get("TENSORD_TEST_STRIDE", "5" if change == "none" else "17"))
    optimizer, saved = adam(params := [parameter(), parameter()], lr=1 / 64), []
    take_steps(optimizer)
    for taken, count in enumerate(range(1, 10_000, stride), 1):
        if change == "look":
            optimizer.state_dict()
        if change == "new parameter":
            optimizer.param_groups[0]["params"][2:] = [parameter()]
        saved.clear()
        interrupted(optimizer, count, lambda: saved.append(copy.deepcopy(optimizer.state_dict())))
        if not saved:
            break
        steps = [entry["step"] for entry in saved[0]["state"].values()]
        assert steps in ([2 * taken - 1] * 2, [2 * taken] * 2), count
        optimizer.step()
    assert taken > 10
    for param in params:
        assert param.item() == pytest.approx(1 - 2 * taken / 64, abs=1e-3)
        assert optimizer.state[param]["step"] == 2 * taken


def test_another_thread_that_reads_the_state_waits_for_the_step(adam, monkeypatch):
    optimizer, send, seen = adam([p := parameter()]), Transport._send, []
    take_steps(optimizer)
    reader = threading.Thread(target=lambda: seen.append(int(optimizer.state[p]["step"])))

    def starting_the_reader(transport, request):
        if b"/step " in request.head and not reader.ident:
            reader.start()
            reader.join(0.1)
        return send(transport, request)

    monkeypatch.setattr(Transport, "_send", starting_the_reader)
    take_steps(optimizer)
    reader.join()
    take_steps(optimizer)
    assert (seen, p.item(), optimizer.state[p]["step"]) == ([2], near(0.7), 3)


@pytest.mark.parametrize("arrives", [False, True])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_step_whose_reply_is_lost_counts_once(adam, monkeypatch, arrives, repeats):
    optimizer, send = adam([p := parameter()]), Transport._send
    take_steps(optimizer)

    def losing(transport, request):
        if b"/step " not in request.head:
            return send(transport, request)
        if arrives:
            send(transport, request)
        raise tensord.NoReplyError("no reply", "no_reply")

    with monkeypatch.context() as patch:
        patch.setattr(Transport, "_send", losing)
        with pytest.raises(tensord.NoReplyError):
            take_steps(optimizer)
    optimizer.step() if repeats else take_steps(optimizer)
    steps = 2 + (arrives and not repeats)
    assert (p.item(), optimizer.state[p]["step"]) == (near(1 - 0.1 * steps), steps)
