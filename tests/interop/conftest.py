import subprocess

import pytest
from harness import Daemon

import tensord


@pytest.fixture(scope="module")
def daemon():
    with Daemon("--allow-shared-memory") as started:
        yield started


@pytest.fixture
def td(daemon):
    with tensord.connect(daemon.url) as client:
        yield client


@pytest.fixture
def no_model_is_left(td):
    """Deletes a test's optimizers and models, the adapters before their bases."""
    yield
    for optimizer in td.optimizers():
        td.optimizer(optimizer["name"]).delete()
    for model in reversed(td.usage()["models"]):
        td.model(model["name"]).delete()


@pytest.fixture(params=["copying", "sharing"])
def link(request, monkeypatch):
    """Each way in which tensord.torch reaches the daemon. Without a GPU, sharing is simulated."""
    from torch_links import link_of

    yield from link_of(request.param, monkeypatch)


@pytest.fixture
def adam(td, link):
    from tensord.torch import Adam

    return lambda params, **settings: Adam(params, client=td, **{"lr": 0.1, **settings})


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The files of a self-signed certificate for 127.0.0.1, and of its key."""
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"
