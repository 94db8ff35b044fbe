import json
import sys

import digits
import numpy as np
import pytest
import torch
from harness import EXAMPLES, find_program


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
    pytest.importorskip("gymnasium")
    picture = tmp_path / "curve.svg"
    printed = daemon.run(sys.executable, EXAMPLES / "cartpole.py", "--picture", picture)
    assert int(printed.split("mean return ")[1].split()[0]) >= 475
    assert "<polyline" in picture.read_text()
