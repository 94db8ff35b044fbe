import importlib
import json
import re
import sys

import cartpole
import digits
import games
import numpy as np
import pytest
import tabular
import torch
from harness import DEVICE, EXAMPLES, find_program


def test_the_svm_reaches_the_optimum(daemon):
    printed = daemon.run(sys.executable, EXAMPLES / "svm.py")
    assert "objective 0.752148, 561 of 569 right" in printed
    assert daemon.call("GET", "/v2/optimizers/svm")["step"] == 500


@pytest.mark.skipif(not find_program("curl"), reason="there is no curl")
def test_the_svm_reaches_it_in_one_request(daemon, tmp_path):
    daemon.run(sys.executable, EXAMPLES / "svm.py", "--save-data", tmp_path)
    printed = daemon.run(EXAMPLES / "svm.sh", "features.npy", "labels.npy", cwd=tmp_path)
    (objective,) = json.loads(printed.splitlines()[-1])["outputs"]
    assert objective["data"][0] == pytest.approx(0.752148, abs=1e-6)
    assert daemon.call("GET", "/v2/optimizers/one-request")["step"] == 500


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU's host may not reach Hugging Face")
def test_the_search_finds_what_is_meant_without_pytorch(daemon, td):
    onnxruntime = pytest.importorskip("onnxruntime")
    import search

    without_torch = "import sys; sys.modules['torch'] = None; import search; search.main()"
    lines = daemon.run(sys.executable, "-c", without_torch, cwd=EXAMPLES).splitlines()
    for question, word in zip(search.QUESTIONS, ("showers", "memory", "tomatoes"), strict=True):
        assert word in lines[lines.index(question) + 1]

    ids, mask = search.tokenize(search.load_tokenizer(), search.SENTENCES).values()
    session = onnxruntime.InferenceSession(search.hf_hub_download(search.SOURCE, "onnx/model.onnx"))
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    total = (session.run(None, feeds)[0] * mask[..., None]).sum(1)
    wanted = total / np.linalg.norm(total, axis=1, keepdims=True)
    np.testing.assert_allclose(td.model("embed")(ids, mask), wanted, atol=1e-5)
    parameters = daemon.call("GET", "/v2/models/embed/config")["parameters"]
    assert parameters["batching"]["string_value"] == "unequal_lengths"


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU's host may not reach Hugging Face")
@pytest.mark.parametrize(("name", "least"), [("fortunes", 40), ("fashion", 70)])
def test_a_model_learns_without_pytorch_while_tritonclient_calls_it(daemon, name, least):
    calling = pytest.importorskip("steady_caller", reason="there is no tritonclient").calling
    example = importlib.import_module(name)
    if not example.FOLDER.exists():
        pytest.skip(f"there is no {example.FOLDER}")
    held_out = example.load_data()[1]
    feeds = {key: array[:1] for key, array in held_out.items() if key != "labels"}
    without_torch = f"import sys; sys.modules['torch'] = None; import {name}; {name}.main()"
    options = ["--steps", "20", "--held-out", "200"]
    with calling(daemon, name, feeds, pause=0.05) as replies:
        printed = daemon.run(sys.executable, "-c", without_torch, *options, cwd=EXAMPLES)
    assert "20/20" in printed
    assert float(re.search(r"held-out accuracy (\S+)%", printed)[1]) > least
    assert len({version for version, _ in replies}) >= 3
    assert not np.array_equal(replies[0][1], replies[-1][1])


def soft_exponential(x, alpha):
    """Near alpha = 0 the series stands in, whose slope in alpha is right there too."""
    is_small = alpha.abs() < 1e-7
    above, below = alpha.clamp(min=1e-7), alpha.clamp(max=-1e-7)
    rising = torch.expm1(above * x) / above + above
    shift = -below * (x + below)
    falling = -torch.log1p(torch.where(shift > -1, shift, 0)) / below
    series = x + alpha * (x * x / 2 + 1)
    return torch.where(is_small, series, torch.where(alpha > 0, rising, falling))


@pytest.fixture(scope="module")
def data():
    return digits.load_data()


@pytest.fixture(scope="module")
def pytorch(data):
    """PyTorch's losses and held-out accuracy, from the same start and batches."""
    torch.set_num_threads(1)  # on busy cores, threads mostly wait for each other
    start = digits.starting_parameters()
    p = {name: torch.tensor(array).double().requires_grad_() for name, array in start.items()}

    def network(x):
        hidden = torch.tensor(x).double() @ p["w1"].T + p["b1"]
        return soft_exponential(hidden, p["alpha"]) @ p["w2"].T + p["b2"]

    optimizer, losses = torch.optim.Adam(p.values(), lr=digits.LR), []
    for rows in data["batches"]:
        labels = torch.tensor(data["y"][rows])
        loss = torch.nn.functional.cross_entropy(network(data["x"][rows]), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, np.mean(network(data["test_x"]).argmax(1).numpy() == data["test_y"])


def test_the_digits_losses_follow_pytorchs(td, data, pytorch):
    training = digits.build(td, data)
    np.testing.assert_allclose([training.run() for _ in range(100)], pytorch[0][:100], rtol=1e-3)


def test_tritonclient_gets_pytorchs_accuracy_from_the_stored_model(daemon, data, pytorch):
    http = pytest.importorskip("tritonclient.http")
    daemon.run(sys.executable, EXAMPLES / "digits.py")
    pixels = http.InferInput("pixels", data["test_x"].shape, "FP32")
    pixels.set_data_from_numpy(data["test_x"])
    with http.InferenceServerClient(daemon.address) as client:
        answers = client.infer("digits", [pixels]).as_numpy("digit")
    accuracy = np.mean(answers == data["test_y"])
    assert accuracy == pytest.approx(pytorch[1], abs=0.01)
    assert accuracy > 0.95


def test_four_actors_solve_cartpole(daemon, tmp_path):
    picture = tmp_path / "curve.svg"
    printed = daemon.run(sys.executable, EXAMPLES / "cartpole.py", "--picture", picture)
    assert int(printed.split("mean return ")[1].split()[0]) >= 475
    assert "<polyline" in picture.read_text()
    assert 0 < float(printed.split("KL at most ")[1]) <= cartpole.MAX_KL


def test_a_trpo_step_follows_the_natural_gradient(td):
    """On four states the Fisher matrix has rank 4, so ten iterations solve it exactly."""
    random = np.random.default_rng(0)
    theta, x = random.normal(0, 0.3, 7 * cartpole.HIDDEN), random.normal(size=(4, 4))
    actions, advantages = np.array([0, 1, 1, 0]), random.normal(size=4)
    p = td.program()
    weights, kl = cartpole.trpo_step(*map(p.value, (theta, x, actions, advantages)))
    p.output(weights=weights, kl=kl)
    weights, kl = p.run()

    def log_probs(theta):
        return cartpole.network(theta, torch.tensor(x)).log_softmax(-1)

    def divergence(theta):
        return (old.exp() * (old - log_probs(theta))).sum(-1).mean()

    def gain(theta):
        return ((log_probs(theta) - old)[range(4), actions].exp() * torch.tensor(advantages)).mean()

    start = torch.tensor(theta)
    old = log_probs(start)
    fisher = torch.autograd.functional.hessian(divergence, start)
    fisher += cartpole.DAMPING * torch.eye(len(start), dtype=torch.float64)
    direction = torch.linalg.solve(fisher, torch.autograd.functional.jacobian(gain, start))
    step = direction * (2 * cartpole.MAX_KL / (direction @ fisher @ direction)).sqrt()
    while divergence(start + step) > cartpole.MAX_KL:
        step /= 2
    np.testing.assert_allclose(weights - theta, step, atol=1e-8)
    assert kl == pytest.approx(divergence(start + step).item())


def test_ppo_swings_the_pendulum_up(daemon):
    printed = daemon.run(sys.executable, EXAMPLES / "pendulum.py")
    returns = [int(each) for each in re.findall(r"mean return (\S+)", printed)]
    assert returns[0] < -1000
    assert returns[-1] >= -250


@pytest.mark.parametrize("name", ["CartPole", "Pendulum"])
def test_the_games_are_gymnasiums(name):
    theirs = pytest.importorskip("gymnasium").make(f"{name}-v1")
    ours = getattr(games, name)(1, seed=0)
    assert theirs.spec.max_episode_steps == ours.MOST_MOVES
    starts = []
    for seed in range(200):
        theirs.reset(seed=seed)
        starts.append(theirs.unwrapped.state)
    np.testing.assert_allclose(np.abs(starts).max(0), ours.START, rtol=0.05)

    random, episodes = np.random.default_rng(0), 0
    for _ in range(1000):
        theirs.unwrapped.state = ours.state[0].copy()
        actions = random.integers(2, size=1) if name == "CartPole" else random.normal(1, 2, 1)
        batch, scores = ours.play(lambda _, actions=actions: actions, 1)
        wanted = theirs.step(actions[0] if name == "CartPole" else actions)
        for field, right in zip(games.FIELDS[2:], wanted[:4], strict=True):
            np.testing.assert_allclose(batch[field][0, 0], right, rtol=1e-5, atol=1e-6)
        if scores:
            episodes += 1
            theirs.reset()
    assert episodes >= 5


def test_the_tabular_classifier_trains_in_one_request(daemon, td):
    daemon.run(sys.executable, EXAMPLES / "tabular.py")
    assert td.optimizer("tabular").info()["step"] == tabular.STEPS
    # Each run drew its rows and its mask.
    assert td.get("tabular.dice")[1] == 2 * tabular.STEPS
    _, test_x, _, test_y = tabular.load_data()
    assert np.mean(td.model("tabular")(test_x) == test_y) > 0.92
