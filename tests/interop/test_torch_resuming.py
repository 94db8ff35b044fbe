"""tensord.torch's names, and its crashes: the daemon never puts older weights in a model."""

import gc
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import torch
from client_process import client_process
from harness import DEVICE, Daemon, wait_until
from torch_links import parameter, take_steps

import tensord.torch
from tensord.torch import Adam, StepsLostError

# It needs no GPU of its own.
TRAINER = """
import sys, torch, tensord.torch
p = torch.ones(1, requires_grad=True)
optimizer = tensord.torch.Adam([p], lr=0.1, name="taken")
p.grad = torch.ones(1)
while True:
    try:
        optimizer.step()
        print(round(p.item(), 3), flush=True)
    except tensord.TensordError as error:
        print(error.code, flush=True)
    sys.stdin.readline()
"""
# The first loader's process has come and gone when it prints, and the second's is still there.
LOADING_TRAINER = """
import torch, tensord.torch
p = torch.ones(1, requires_grad=True)
optimizer = tensord.torch.Adam([p], lr=0.1, client=td)
for stays in False, True:
    loader = torch.utils.data.DataLoader(torch.ones(2), num_workers=1, persistent_workers=stays)
    for p.grad in loader:
        optimizer.step()
print(round(p.item(), 3), flush=True)
time.sleep(60)
"""


def near(value):
    return pytest.approx(value, abs=1e-5)


@pytest.fixture
def name(request):
    return request.node.name


def layers(*values):
    return torch.nn.ParameterDict({f"layer{i}": parameter(each) for i, each in enumerate(values)})


def values_of(model):
    return [param.item() for param in model.parameters()]


def test_another_list_is_refused(td, link, name):
    take_steps(Adam(list(layers(1, 2, 3).parameters())[2:], lr=0.1, name=name, client=td))
    model = layers(1, 2, 3)
    params = list(model.parameters())
    with pytest.raises(ValueError, match=r"groups of \[1\] parameters, and these have \[2\]"):
        Adam(params[1:], name=name, client=td)
    with pytest.raises(ValueError, match="another model's"):
        Adam([parameter(1, 1)], name=name, client=td)
    with pytest.raises(ValueError, match="is adam"):
        tensord.torch.SGD(params[2:], name=name, client=td)
    assert values_of(model) == [1, 2, 3]
    Adam(params[2:], name=name, client=td)
    assert values_of(model) == near([1, 2, 2.9])


def test_names_say_which_is_which(td, link, name):
    def run(indices, later=()):
        model = layers(1, 2, 3)
        named = list(model.named_parameters())
        optimizer = Adam([named[i] for i in indices], lr=0.1, name=name, client=td)
        take_steps(optimizer)
        if later:
            optimizer.add_param_group({"params": [named[i] for i in later]})
            take_steps(optimizer)
        counts = [int(optimizer.state[param].get("step", 0)) for param in model.parameters()]
        return values_of(model), counts

    assert run([2]) == (near([1, 2, 2.9]), [0, 0, 1])
    assert run([2, 1]) == (near([1, 1.9, 2.8]), [0, 1, 2])
    assert run([0, 1]) == (near([0.9, 1.8, 3]), [1, 2, 0])
    assert run([0], later=[2]) == (near([0.7, 2, 2.7]), [3, 0, 3])
    with pytest.raises(ValueError, match="none of these"):
        Adam([("module.layer0", parameter())], name=name, client=td)


@pytest.mark.parametrize("closes", [False, True])
def test_a_frozen_layer_that_is_loaded_later_is_kept(td, link, name, closes):
    model = layers(1, 2)
    model["layer1"].requires_grad_(False)
    optimizer = Adam(model.parameters(), lr=0.1, name=name, client=td)
    model.load_state_dict(layers(1, 7).state_dict())
    optimizer.close() if closes else take_steps(optimizer)
    assert td.get(f"{name}.1").tolist() == [7]
    Adam((model := layers(0, 0)).parameters(), name=name, client=td)
    assert values_of(model) == near([1 if closes else 0.9, 7])


def test_what_is_done_after_the_last_step_is_kept(td, link, name):
    optimizer = Adam([p := parameter(), q := parameter()], lr=0.1, name=name, client=td)
    take_steps(optimizer, 2)
    optimizer.state[p]["exp_avg"].fill_(5)
    del optimizer.state[q], optimizer
    optimizer = Adam([p := parameter(dtype=torch.float64), q := parameter()], name=name, client=td)
    assert (p.item(), optimizer.state[p]["exp_avg"].item()) == (near(0.8), 5)
    assert q not in optimizer.state


def test_an_optimizer_that_is_collected_in_a_cycle_keeps_its_moments(td, link, name):
    model = layers(1)
    model.optimizer = Adam(model.parameters(), lr=0.1, name=name, client=td)
    model.optimizer.model = model
    take_steps(model.optimizer, 3)
    model.double()
    del model
    gc.collect()
    optimizer = Adam([p := parameter(dtype=torch.float64)], name=name, client=td)
    assert (p.item(), optimizer.state[p]["exp_avg"].item()) == near((0.7, 0.271))


@pytest.mark.parametrize("is_named", [False, True])
def test_ctrl_c_in_close_still_frees_the_name_and_the_memory(td, name, monkeypatch, is_named):
    def ctrl_c(_):
        raise KeyboardInterrupt

    optimizer = Adam([parameter()], name=name if is_named else None, client=td)
    prefix = optimizer._stepper._remote.name
    monkeypatch.setattr(tensord.torch._residence.Residence, "unlink", ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        optimizer.close()
    assert [each.name for each in td.tensors(prefix)] == [f"{name}.0"] * is_named


def test_a_note_of_unsaved_steps_that_was_cleared_is_written_again(td, name):
    optimizer = Adam([parameter()], name=name, client=td)
    take_steps(optimizer)
    assert td.delete_all(f"{name}:") == 2
    wait_until(lambda: take_steps(optimizer) or len(td.tensors(f"{name}:")) == 2, 10)
    optimizer.close()
    assert td.tensors(f"{name}:") == []


def test_a_lazy_module_resumes(td, link, name):
    first, second = (torch.nn.LazyLinear(1, device=DEVICE) for _ in range(2))
    optimizer = Adam(first.parameters(), name=name, client=td)
    first(torch.ones(3, device=DEVICE)).backward()
    optimizer.step()
    Adam(second.parameters(), name=name, client=td)
    torch.testing.assert_close(second.state_dict(), first.state_dict())


def test_a_later_optimizer_of_this_process_takes_the_name_over(td, link, name):
    former = Adam([p := parameter()], lr=0.1, name=name, client=td)
    take_steps(former)
    take_steps(Adam([p], lr=0.1, name=name, client=td))
    with pytest.raises(RuntimeError, match="closed"):
        former.step()
    assert p.item() == near(0.8)


def test_tensors_that_have_no_optimizer_are_not_replaced_unasked(td, name):
    stray = td.put(f"{name}.0", torch.tensor([5.0]))
    with pytest.raises(ValueError, match="there is a tensor"):
        Adam([parameter()], name=name, client=td)
    assert stray.numpy().tolist() == [5]
    Adam([parameter()], name=name, client=td, resume="model")
    assert stray.numpy().tolist() == [1]


def test_one_process_at_a_time_has_a_name(daemon, td):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", TRAINER], env=daemon.environment(), **pipes
    ) as other:
        try:
            assert other.stdout.readline() == "0.9\n"
            with pytest.raises(tensord.TensordError, match="in use by another process"):
                Adam([p := parameter()], name="taken", client=td)
            assert p.item() == 1

            other.send_signal(signal.SIGSTOP)  # to the daemon, it is as good as dead
            optimizer = Adam([p], lr=0.1, name="taken", client=td)
            take_steps(optimizer)
            optimizer.close()
            other.send_signal(signal.SIGCONT)
            print(file=other.stdin, flush=True)
            assert other.stdout.readline() == "steps_lost\n"
            assert td.get("taken.0").tolist() == near([0.8])
        finally:
            other.kill()


class Restartable:
    def __init__(self, stack, folder, *options):
        self._stack = stack
        self._options = "--state-dir", folder, "--allow-shared-memory", *options
        self.daemon = stack.enter_context(Daemon(*self._options))

    def client(self):
        return tensord.connect(self.daemon.url)

    def restart(self, crashes=True):
        if crashes:
            self.daemon.kill()
        self._stack.close()
        self.daemon = self._stack.enter_context(Daemon(*self._options, port=self.daemon.port))


@pytest.fixture
def server(tmp_path, link):
    with ExitStack() as stack:
        yield Restartable(stack, tmp_path)
        tensord.torch.optimizers._close_all()


def train_past_a_checkpoint(server, *names):
    """Each has 2 steps on disk, and has taken 8."""
    optimizers = [Adam([parameter()], lr=0.1, name=name, client=server.client()) for name in names]
    for optimizer in optimizers:
        take_steps(optimizer, 2)
    server.client().checkpoint()
    for optimizer in optimizers:
        take_steps(optimizer, 6)
    return optimizers


def test_after_a_crash_steps_raise_until_recover(server, link):
    optimizers = train_past_a_checkpoint(server, "o", None)
    server.restart()
    for optimizer in optimizers:
        [p] = optimizer.param_groups[0]["params"]
        for call in optimizer.step, optimizer.step, optimizer.state_dict:
            with pytest.raises(StepsLostError, match="8 steps here, and the daemon has 2"):
                call()
        assert p.item() == near(0.2)
        optimizer.recover()
        assert (p.item(), optimizer.state[p]["step"]) == (near(0.2), 2)
        take_steps(optimizer)
        assert (p.item(), optimizer.state[p]["exp_avg"].item()) == (near(0.1), near(0.271))
        assert optimizer.shares_memory == link.shares_memory


def test_after_a_crash_opening_needs_resume(server):
    for optimizer in train_past_a_checkpoint(server, "daemon", "model"):
        optimizer.close()
    server.restart()
    for resume, expected in ("daemon", 0.8), ("model", 5):
        with pytest.raises(StepsLostError, match="resume="):
            Adam([p := parameter(5)], name=resume, client=server.client())
        assert p.item() == 5
        optimizer = Adam([p], lr=0.1, name=resume, client=server.client(), resume=resume)
        assert (p.item(), optimizer.state[p]["step"]) == (near(expected), 2)
        take_steps(optimizer)
        optimizer.close()
        Adam([p := parameter()], name=resume, client=server.client())
        assert p.item() == near(expected - 0.1)


def test_a_restart_that_lost_no_step_goes_unnoticed(server):
    closed, *optimizers = train_past_a_checkpoint(server, "closed", "open", None)
    closed.close()
    for steps, crashes in (9, False), (10, True):
        server.client().checkpoint()
        server.restart(crashes)
        for optimizer in optimizers:
            [p] = optimizer.param_groups[0]["params"]
            take_steps(optimizer)
            assert (p.item(), optimizer.state[p]["step"]) == (near(1 - 0.1 * steps), steps)
    Adam([p := parameter()], name="closed", client=server.client())
    assert p.item() == near(0.2)


def test_an_optimizer_that_the_daemon_has_lost_starts_again(td, link):
    optimizer = Adam([p := parameter()], lr=0.1, client=td)
    take_steps(optimizer, 3)
    [found] = [each for each in td.optimizers() if each["name"].startswith("torch-")]
    td.optimizer(found["name"]).delete()
    with pytest.raises(StepsLostError):
        optimizer.step()
    optimizer.recover()
    assert not optimizer.state
    take_steps(optimizer, gradient=-1)
    assert p.item() == near(0.8)
    optimizer.close()
    assert td.tensors("torch-") == []


def test_durable_steps_outlast_a_crash(server, link):
    names = "o", None
    params = [parameter(1, 2) for _ in range(3)]
    optimizers = [
        Adam([param], lr=0.1, name=name, durable=True, client=server.client())
        for param, name in zip(params, names, strict=False)
    ]
    reference = torch.optim.Adam(params[2:], lr=0.1)
    for gradient in 1, -3, 2:
        for optimizer in *optimizers, reference:
            take_steps(optimizer, 3, gradient)
        assert [each.shares_memory for each in optimizers] == 2 * [link.shares_memory]
        server.restart()
        for param, optimizer in zip(params, optimizers, strict=False):
            torch.testing.assert_close(param, params[2])
            torch.testing.assert_close(optimizer.state[param], reference.state[params[2]])
    optimizers[0].close()
    server.restart()
    optimizer = Adam([p := parameter(0, 0)], name="o", client=server.client())
    torch.testing.assert_close(p, params[2])
    assert optimizer.state[p]["step"] == 9


def checkpoints(server):
    metrics = server.daemon.send("GET", "/metrics").decode()
    return re.search(r"^tensord_checkpoints_total\S* (\d+)", metrics, re.M)[1]


@pytest.mark.parametrize("link", ["copying"] if DEVICE == "cpu" else ["sharing"], indirect=True)
def test_steps_and_their_bookkeeping_cause_no_checkpoint(server):
    client = tensord.connect(server.daemon.url, session_ttl=1)
    optimizers = [
        Adam([parameter()], name=name and f"{name}-{durable}", durable=durable, client=client)
        for name in ("o", None)
        for durable in (False, True)
    ]
    for optimizer in optimizers:
        take_steps(optimizer)
    before, deadline = checkpoints(server), time.monotonic() + 1.5  # past each kind of renewal
    while time.monotonic() < deadline:
        for optimizer in optimizers:
            take_steps(optimizer)
        time.sleep(0.05)
    assert checkpoints(server) == before


@pytest.mark.parametrize("link", ["copying"], indirect=True)
def test_a_synced_change_saves_the_steps_only_if_it_uses_them(server):
    [optimizer] = train_past_a_checkpoint(server, "o")
    server.client().relu("o.0", store="uses")
    server.restart()
    take_steps(optimizer)
    server.client().full("apart", 1)
    server.restart()
    with pytest.raises(StepsLostError, match="9 steps here, and the daemon has 8"):
        optimizer.step()


@pytest.mark.parametrize("link", ["copying"], indirect=True)
def test_a_loss_is_noticed_though_the_counts_agree(server):
    optimizer = Adam([p := parameter()], lr=0.1, client=server.client())
    take_steps(optimizer, 2)
    server.client().checkpoint()
    torch.nn.ParameterList([p]).double()  # the daemon's optimizer is made anew
    take_steps(optimizer, 2)
    server.restart()
    with pytest.raises(StepsLostError):
        optimizer.step()
    optimizer.recover()
    take_steps(optimizer)
    assert p.item() == near(0.5)


@pytest.mark.parametrize("link", ["copying"], indirect=True)
def test_a_deletion_that_is_synced_after_all_hides_no_loss(tmp_path, link):
    limit = 20 << 16
    with ExitStack() as stack:
        server = Restartable(stack, tmp_path, "--memory-limit", str(limit))
        [optimizer] = train_past_a_checkpoint(server, "o")
        deferring = tensord.connect(server.daemon.url, durability="deferred")
        deferring.full("all that may be freed", limit // 20, dtype="u1").delete()
        optimizer.close()
        server.restart()
        Adam([p := parameter()], name="o", client=server.client()).close()
        assert p.item() == near(0.2)


def test_an_optimizer_has_a_session_of_its_own(daemon, link):
    with tensord.connect(daemon.url, session_label="trainer") as td:
        optimizer = Adam([p := parameter()], lr=0.1, client=td)
        td.put([1.0])
    take_steps(optimizer, 2)
    [session] = [each for each in td.usage()["sessions"] if each["label"] == "trainer"]
    td.request("DELETE", f"/v2/sessions/{session['id']}")
    with pytest.raises(StepsLostError):
        optimizer.step()
    optimizer.recover()
    take_steps(optimizer)
    assert p.item() == near(0.7)
    optimizer.close()
    assert "trainer" not in str(td.usage()["sessions"])
    assert td.tensors("torch-") == []


def test_a_terminated_trainer_leaves_nothing_though_its_loaders_live(daemon, td):
    with client_process(daemon, LOADING_TRAINER) as process:
        assert process.stdout.readline() == "0.6\n"
        assert len(td.tensors("torch-")) == 1
        os.killpg(process.pid, signal.SIGSTOP)  # or the loader would notice, and exit
        process.terminate()
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: td.tensors("torch-") == [], 10)
