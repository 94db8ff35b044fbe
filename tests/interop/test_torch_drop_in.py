"""What training code does to an optimizer besides stepping. p = 1, lr = 0.1, gradient = 1."""

import copy
import gc
import io
import itertools
import os
import pickle
import time
import warnings
from collections import defaultdict

import pytest
import torch
from harness import DEVICE, Daemon
from simulated_gpu import GRANULE
from torch_links import near, parameter, take_steps

import tensord.torch
from tensord._transport import Transport


@pytest.fixture
def requests(link, monkeypatch):
    """The method, path and body size of each."""
    seen, send = [], Transport._send

    def noting(transport, request):
        if "Tensord-Durability" in transport._headers:
            seen.append((*request.head.decode().split(" ")[:2], request.body_size))
        return send(transport, request)

    monkeypatch.setattr(Transport, "_send", noting)
    return seen


@pytest.mark.parametrize("place", [slice(1, 1), slice(0, 1)])
def test_a_parameter_is_appended_or_swapped_in(adam, place):
    optimizer, p = adam([parameter()]), parameter()
    optimizer.param_groups[0]["params"][place] = [p]
    take_steps(optimizer, 3)
    assert p.item() == near(0.7)


def test_the_state_is_read_and_cleared(adam):
    optimizer = adam([p := parameter()])
    assert not optimizer.state
    take_steps(optimizer, 3)
    assert optimizer.state[p]["exp_avg"].item() == near(0.271)
    assert optimizer.state[p]["exp_avg"].device == p.device
    optimizer.state.clear()
    take_steps(optimizer, gradient=-1)
    assert p.item() == near(0.8)


@pytest.mark.parametrize(
    "read",
    [
        lambda state, p: state.get(p),
        lambda state, p: state.setdefault(p, {}),
        lambda state, p: state.pop(p),
        lambda state, p: state.popitem()[1],
        lambda state, p: next(iter(state.values())),
        lambda state, p: dict(state)[p],
        lambda state, p: {**state}[p],
        lambda state, p: ({} | state)[p],
        lambda state, p: (state | {})[p],
        lambda state, p: copy.copy(state)[p],
        lambda state, p: copy.deepcopy(state).popitem()[1],
    ],
)
def test_every_way_to_read_a_dict_finds_the_moments(adam, read):
    optimizer = adam([p := parameter()])
    take_steps(optimizer, 3)
    assert read(optimizer.state, p)["exp_avg"].item() == near(0.271)


def test_state_costs_nothing_unless_somebody_looks(adam, requests):
    optimizer = adam([p := parameter(), parameter(), parameter()])

    def step_requests():
        requests.clear()
        take_steps(optimizer)
        return [method for method, *_ in requests if method != "POST"]

    take_steps(optimizer)
    assert len(optimizer.state) == 3
    assert step_requests() == []
    held = optimizer.state[p]["exp_avg"]
    assert step_requests() == step_requests() == ["PATCH", "GET"]
    assert held.item() == near(1 - 0.9**4)
    del held
    assert step_requests() == ["PATCH"]
    checkpoint = optimizer.state_dict()
    optimizer.load_state_dict(checkpoint)
    assert step_requests() == ["PATCH"]
    assert step_requests() == []
    assert len(requests) == 1


def test_a_state_dict_is_live_until_the_next_step(adam):
    optimizer = adam([p := parameter()])
    take_steps(optimizer, 3)
    saved = optimizer.state_dict()["state"][0]
    saved["exp_avg"].fill_(2)
    held = optimizer.state[p]
    take_steps(optimizer)
    assert (held["step"], held["exp_avg"].item()) == (4, near(1.9))
    assert (saved["step"], saved["exp_avg"].item()) == (3, 2)


def test_a_state_that_was_replaced_keeps_its_moments(adam):
    optimizer = adam([p := parameter()])
    take_steps(optimizer, 3)
    former, optimizer.state = optimizer.state, defaultdict(dict)
    take_steps(optimizer)
    assert (former[p]["step"], optimizer.state[p]["step"]) == (3, 1)
    optimizer.state = former
    take_steps(optimizer)
    assert former[p]["exp_avg"].item() == near(1 - 0.9**4)


@pytest.mark.parametrize(("durable", "word"), [(False, b"deferred"), (True, b"sync")])
def test_steps_are_deferred_unless_durable(td, monkeypatch, durable, word):
    heads, send = [], Transport._send
    optimizer = tensord.torch.Adam([parameter()], durable=durable, client=td)
    monkeypatch.setattr(
        Transport, "_send", lambda self, request: heads.append(request.head) or send(self, request)
    )
    take_steps(optimizer)
    assert b"/step " in heads[-1]
    assert b"Tensord-Durability: %b\r\n" % word in heads[-1]
    td.info()
    assert b"Durability" not in heads[-1]


def test_the_state_outlives_its_optimizer(adam, td):
    adam([parameter()]).close()  # the first one's imports may leave its callers' frames in a cycle
    others = set(td.tensors("torch-"))
    gc.disable()  # its memory must not wait for the collector
    try:
        optimizer = adam([p := parameter()])
        take_steps(optimizer, 3)
        state = optimizer.state
        del optimizer
        assert set(td.tensors("torch-")) <= others
    finally:
        gc.enable()
    assert state[p]["exp_avg"].item() == near(0.271)


def test_an_optimizer_that_is_set_up_again_frees_its_former_state(adam, td):
    others = set(td.tensors("torch-"))
    optimizer = adam([p := parameter()])
    take_steps(optimizer)
    optimizer.__init__([p], lr=0.1, client=td)
    take_steps(optimizer)
    optimizer.__setstate__(optimizer.__getstate__())
    take_steps(optimizer)
    assert (p.item(), optimizer.state[p]["step"]) == (near(0.7), 2)
    optimizer.close()
    assert set(td.tensors("torch-")) <= others


def load_wrong_groups(optimizer):
    optimizer.load_state_dict(
        torch.optim.Adam([{"params": [parameter()]}, {"params": []}]).state_dict()
    )


def load_no_count(optimizer):
    saved = copy.deepcopy(optimizer.state_dict())
    del saved["state"][0]["step"]
    saved["param_groups"][0]["lr"] = 5
    optimizer.load_state_dict(saved)


def step_with(gradient):
    def step(optimizer):
        optimizer.param_groups[0]["params"][0].grad = gradient(torch.ones(1, device=DEVICE))
        optimizer.step()

    return step


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (load_wrong_groups, ValueError),
        (load_no_count, KeyError),
        (lambda optimizer: optimizer.add_param_group({"params": [3]}), TypeError),
        (step_with(torch.Tensor.to_sparse), RuntimeError),
        (step_with(lambda ones: ones * torch.inf), tensord.TensordError),
    ],
)
def test_a_call_that_fails_changes_nothing(adam, call, error):
    optimizer = adam([p := parameter()], check_finite=True)
    take_steps(optimizer, 2)
    with pytest.raises(error):
        call(optimizer)
    take_steps(optimizer)
    assert p.item() == near(0.7)
    assert optimizer.state[p]["exp_avg"].item() == near(0.271)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_works_and_is_apart(adam, clone):
    optimizer = adam([p := parameter()])
    take_steps(optimizer, 3)
    other = clone(optimizer)
    take_steps(other, gradient=-1)
    assert other.param_groups[0]["params"][0].item() == pytest.approx(0.658, abs=1e-3)
    assert (p.item(), optimizer.state[p]["step"]) == (near(0.7), 3)


def test_a_shallow_copy_shares_the_state(adam):
    optimizer = adam([p := parameter()])
    other = copy.copy(optimizer)
    for each in optimizer, other, optimizer:
        take_steps(each)
    assert (p.item(), other.state[p]["exp_avg"].item()) == (near(0.7), near(0.271))


@pytest.mark.parametrize("algorithm", ["Adam", "SGD"])
def test_master_weights_are_state(td, link, algorithm):
    p, saved = parameter(dtype=torch.bfloat16), None
    for _ in range(20):
        optimizer = getattr(tensord.torch, algorithm)([p], lr=1e-4, client=td)
        if saved:
            optimizer.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
        take_steps(optimizer, 10)
        torch.save(optimizer.state_dict(), saved := io.BytesIO())
        optimizer.close()
    assert p.item() == 0.98046875


@pytest.mark.parametrize("algorithm", ["Adam", "AdamW", "SGD"])
def test_a_schedule_takes_the_rate_below_zero(td, link, algorithm):
    def train(make, **settings):
        optimizer = make([p := parameter()], lr=0.1, weight_decay=0.5, **settings)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step)
        for step in range(5):
            if step == 3:  # the daemon's optimizer is defined anew
                optimizer.param_groups[0]["params"].append(parameter())
            take_steps(optimizer)
            schedule.step()
        return p.item()

    theirs = train(getattr(torch.optim, algorithm))
    assert train(getattr(tensord.torch, algorithm), client=td) == near(theirs)
    assert theirs > 1


def test_a_group_decouples_its_decay(adam):
    p, q = parameter(), parameter()
    optimizer = adam(
        [{"params": [p], "decoupled_weight_decay": True}, {"params": [q]}], weight_decay=0.5
    )
    take_steps(optimizer, gradient=-0.1)
    assert (p.item(), q.item()) == (near(1.05), near(0.9))


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
@pytest.mark.parametrize("twin", [torch.nn.Parameter, lambda p: p])
def test_two_parameters_on_one_storage_are_refused(adam, twin):
    p = parameter()
    optimizer = adam([p, twin(p)])
    with pytest.raises(RuntimeError, match=r"share memory|listed twice"):
        take_steps(optimizer)
    assert p.item() == 1


def test_two_parameters_with_one_entry_are_refused(adam):
    optimizer = adam([p := parameter(), q := parameter()])
    take_steps(optimizer)
    optimizer.state[q] = optimizer.state[p]
    with pytest.raises(RuntimeError, match="share memory"):
        take_steps(optimizer)
    assert p.item() == q.item() == near(0.9)


def test_parameters_stay_views_of_a_flat_buffer(adam):
    flat = torch.ones(4, device=DEVICE)
    take_steps(adam([torch.nn.Parameter(flat[:1]), torch.nn.Parameter(flat[2:])]), 3)
    assert flat.tolist() == near([0.7, 1, 0.7, 0.7])


def test_two_optimizers_train_one_parameter(adam):
    p = parameter()
    first, second = adam([p]), adam([p])
    for optimizer in first, second, first:
        take_steps(optimizer)
    first.close()
    take_steps(second)
    assert p.item() == near(0.6)


def test_it_follows_a_change_of_type_or_shape(adam):
    model = torch.nn.ParameterList([p := parameter()])
    optimizer = adam(model.parameters())
    take_steps(optimizer)
    model.double()
    take_steps(optimizer, 2)
    assert (p.dtype, p.item()) == (torch.float64, near(0.7))
    assert optimizer.state[p]["exp_avg"].dtype == torch.float64
    p.data = torch.ones(2, device=DEVICE)
    with pytest.raises(RuntimeError, match="its gradient has"):
        optimizer.step()
    with pytest.raises(RuntimeError, match="its exp_avg has"):
        take_steps(optimizer)
    del optimizer.state[p]
    take_steps(optimizer)
    assert p.tolist() == near([0.9, 0.9])


@pytest.mark.skipif(DEVICE == "cpu", reason="it needs a GPU")
def test_it_follows_a_change_of_device(adam, link):
    model = torch.nn.ParameterList([p := parameter()]).cpu()
    optimizer = adam(model.parameters())
    for device in "cpu", "cuda", "cpu", "cuda":
        model.to(device)
        take_steps(optimizer)
        assert optimizer.shares_memory == (link.shares_memory and device == "cuda")
    assert p.item() == near(0.6)


def test_what_pytorch_accepts_is_accepted(adam, td):
    frozen = torch.nn.Parameter(torch.ones(2, dtype=torch.uint8), requires_grad=False)
    idle = parameter().requires_grad_(False)
    optimizer = adam([frozen, idle, p := parameter()], lr=torch.tensor([0.1]), capturable=False)
    take_steps(optimizer, 3)
    assert p.item() == near(0.7)
    assert len(td.tensors("torch-")) == 1

    optimizer = adam([{"params": []}])
    optimizer.step()
    optimizer.add_param_group({"params": [p]})
    take_steps(optimizer)
    assert p.item() == near(0.6)

    lazy = torch.nn.LazyLinear(1, device=DEVICE)
    optimizer = adam(lazy.parameters())
    lazy(torch.ones(3, device=DEVICE)).backward()
    before = lazy.weight.clone()
    optimizer.step()
    torch.testing.assert_close(lazy.weight, before - 0.1)


@pytest.mark.parametrize("flag", ["capturable", "differentiable"])
def test_what_cannot_be_supported_raises(adam, flag):
    with pytest.raises(ValueError, match=flag):
        adam([parameter()], **{flag: True})
    sparse = torch.nn.Parameter(torch.ones(2, device=DEVICE).to_sparse())
    sparse.grad = sparse.detach().clone()
    with pytest.raises(TypeError, match="dense"):
        adam([sparse]).step()


def test_gradients_of_any_layout_and_type(td, link):
    p, half = parameter(1, 1), parameter(1, 1, dtype=torch.bfloat16)
    optimizer = tensord.torch.SGD([p, half], lr=1, client=td)
    p.grad = torch.tensor([0, 0.5], device=DEVICE).to_sparse()
    half.grad_dtype = None
    half.grad = link.place(torch.tensor([1 + 2**-12, 0]))
    optimizer.step()
    assert (p.tolist(), half.tolist()) == ([1, 0.5], [-(2**-12), 1])


def test_a_scaler_skips_an_infinite_step(adam):
    optimizer, scaler = adam([p := parameter()], fused=True), torch.amp.GradScaler(DEVICE)
    for factor in 1, torch.inf, 1:
        optimizer.zero_grad()
        scaler.scale(p * factor).sum().backward()
        scaler.step(optimizer)
        scaler.update()
    assert (p.item(), optimizer.state[p]["exp_avg"].item()) == (near(0.8), near(0.19))


def test_autograd_notices_a_step(adam):
    optimizer = adam([p := parameter()])
    loss = (p * p).sum()
    take_steps(optimizer)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_look_under_inference_mode_spoils_nothing(adam):
    with torch.inference_mode():
        optimizer = adam([p := torch.inference_mode(False)(parameter)()])
    take_steps(optimizer)
    with torch.inference_mode():
        held = optimizer.state[p]
    take_steps(optimizer, 2)
    assert (p.item(), held["exp_avg"].item()) == (near(0.7), near(0.271))


def test_saving_a_parameter_saves_no_other(adam):
    small, large = parameter(), parameter(*[1.0] * 4096)
    optimizer = adam([small, large])
    take_steps(optimizer)
    assert small.untyped_storage().nbytes() == 4


def test_a_forked_child_cannot_step_or_free_the_state(td):
    p = torch.ones(1, requires_grad=True)
    optimizer = tensord.torch.Adam([p], lr=0.1, client=td)
    take_steps(optimizer)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        try:
            optimizer.close()
            optimizer.step()
        except RuntimeError as error:
            os._exit("parent process" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    take_steps(optimizer, 2)
    assert p.item() == near(0.7)


@pytest.mark.parametrize("link", ["sharing"], indirect=True)
def test_gradients_are_read_where_they_lie(adam, link, requests, td):
    params = [parameter(1, 1) for _ in range(100)]
    optimizer = adam(params)
    for step, gradient in enumerate([1, 1, -1, 1]):
        optimizer.zero_grad()
        if step == 2:
            link.empty_cache()
        if step == 3:
            td.request("POST", "/v2/cudasharedmemory/unregister")
        for param in params:
            param.grad = link.place(torch.full((2,), float(gradient)))
        addresses = [param.grad.data_ptr() for param in params]
        optimizer.step()
        assert [param.grad.data_ptr() for param in params] == addresses
    assert not any(
        table.copied for table in optimizer._stepper._residence.link._gradients._tables.values()
    )
    assert max(size for _, path, size in requests if path.endswith("/step")) < 25 * len(params)
    theirs = torch.optim.Adam([q := parameter(1, 1)], lr=0.1)
    for gradient in 1, 1, -1, 1:
        take_steps(theirs, gradient=gradient)
    torch.testing.assert_close(params, [q] * len(params))
    optimizer.close()
    assert td.request("GET", "/v2/cudasharedmemory/status") == []


@pytest.mark.parametrize("link", ["sharing"], indirect=True)
def test_other_memory_at_a_gradients_address_is_noticed(adam, link):
    """On a GPU the gradient has a segment to itself, which the driver gives out again."""
    size = 1 if link.simulation else 8 << 20
    optimizer = adam([p := torch.ones(size, device=DEVICE, requires_grad=True)], betas=(0, 0))
    p.grad = link.place(torch.ones(size))
    optimizer.step()
    kept, p.grad = p.grad if link.simulation else None, None
    link.empty_cache()
    p.grad = link.place(-torch.ones(size)) if kept is None else kept.neg_()
    optimizer.step()
    torch.testing.assert_close(p, torch.ones_like(p))


@pytest.mark.parametrize("link", ["sharing"], indirect=True)
def test_gradients_may_move_at_every_step(td, link, requests):
    params = [parameter(0) for _ in range(4)]
    optimizer = tensord.torch.SGD(params, lr=1, client=td)
    size = GRANULE // 4 if link.simulation else 8 << 20  # a segment each
    gradients = [link.place(torch.full((size,), value))[-1:] for value in (1.0, 10.0, 100.0)]
    expected = torch.zeros(4)
    for order in itertools.permutations(gradients):
        for index, gradient in zip((0, 2, 3), order, strict=True):
            params[index].grad = gradient
            expected[index] -= gradient.item()
        requests.clear()
        optimizer.step()
        assert [param.item() for param in params] == expected.tolist()
    assert len(requests) == 1


@pytest.mark.parametrize("link", ["sharing"], indirect=True)
def test_the_daemon_lets_go_of_a_freed_segment_with_no_further_step(adam, link, td, monkeypatch):
    def regions():
        return len(td.request("GET", "/v2/cudasharedmemory/status"))

    monkeypatch.setattr(tensord.torch._segments, "IDLE_SECONDS", 3600)
    size = 1 if link.simulation else 8 << 20
    link.empty_cache()
    optimizer = adam([p := torch.ones(size, device=DEVICE, requires_grad=True)])
    before = regions()
    p.grad = link.place(torch.ones(size))
    optimizer.step()
    time.sleep(3 * tensord.torch._segments.WATCH_SECONDS)
    assert regions() == before + 1
    optimizer.zero_grad()
    link.empty_cache()
    deadline = time.monotonic() + 30
    while regions() > before:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    take_steps(optimizer)
    torch.testing.assert_close(p, torch.full_like(p, 0.8))


@pytest.mark.parametrize("link", ["sharing"], indirect=True)
@pytest.mark.parametrize("seconds", [0.1, 2.5], ids=["brief", "past the body's timeout"])
def test_a_step_that_is_sent_early_waits_for_the_backward_pass(link, monkeypatch, seconds):
    with Daemon("--allow-shared-memory", "--body-timeout", "1") as daemon:
        optimizer = tensord.torch.SGD([p := parameter()], lr=1, client=tensord.connect(daemon.url))
        p.grad = link.place(torch.ones(2))[1:]  # out of line, so that the daemon may copy it
        optimizer.step()
        gpu = optimizer._stepper._residence.link._gpu
        wait = gpu.wait_for_stream

        def end_the_backward_pass():
            time.sleep(seconds)
            p.grad.fill_(4)
            wait()

        monkeypatch.setattr(gpu, "wait_for_stream", end_the_backward_pass)
        optimizer.step()
        assert p.item() == 1 - 1 - 4
        optimizer.close()


@pytest.mark.parametrize("link", ["sharing"], indirect=True)
def test_a_step_that_was_sent_early_is_withdrawn(td, link):
    """Each gradient has the address of the last, and is not what the early request took it for."""
    optimizer = tensord.torch.SGD(
        [p := torch.zeros(2, 2, device=DEVICE, requires_grad=True)], lr=1, client=td
    )
    p.grad = gradient = link.place(torch.tensor([[0.0, 1], [0, 0]]))
    optimizer.step()
    gradient.data = gradient.view(4)
    with pytest.raises(RuntimeError, match="its gradient has"):
        optimizer.step()
    p.grad = gradient.view(2, 2).T
    optimizer.step()
    assert p.tolist() == [[0, -1], [-1, 0]]


@pytest.mark.skipif(DEVICE == "cpu", reason="it needs a GPU")
def test_a_step_waits_for_the_current_stream(td, link):
    optimizer = tensord.torch.SGD([p := parameter(0)], lr=1, client=td)
    take_steps(optimizer)
    for stream in torch.cuda.Stream(), torch.cuda.default_stream():
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)
            p.grad.mul_(10)
            optimizer.step()
    assert p.item() == -111
