"""The Python client and tensorctl send and read all that the daemon's limits allow."""

import json

import numpy as np
import pytest
from harness import Daemon

import tensord

MOST = 65536
NAMES = [f"w{i}" for i in range(MOST)]
NUMBERS = np.arange(MOST, dtype="f4")
RANK_8 = np.arange(2, dtype="f4").reshape((1,) * 7 + (2,))
LONGEST_NAME = "é/%" * 63 + "..?"


@pytest.fixture
def daemon():
    with Daemon() as started:
        yield started


@pytest.fixture
def ctl(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words, **options: daemon.run("tensorctl", *words, **options)


def test_python_trains_the_most_parameters(td):
    td.put_all(dict.fromkeys(NAMES, np.float32(0)))
    adam = td.adam("adam", NAMES, lr=0.5)
    gradients = dict(zip(NAMES, NUMBERS, strict=True))
    with pytest.raises(tensord.TensordError, match="65537 inputs"):
        adam.step({**gradients, "more": np.float32(0)})
    result = adam.step(gradients, outputs=NAMES, expected_step=0)
    np.testing.assert_allclose(list(result.params.values()), -0.5 * np.sign(NUMBERS), rtol=1e-5)
    state = adam.state()
    adam.reset()
    adam.load_state(state)
    assert adam.info()["step"] == 1
    np.testing.assert_allclose([state[f"{w}.exp_avg"] for w in NAMES], NUMBERS / 10, rtol=1e-5)
    assert len(td.get_all()) == len(td.tensors()) == MOST


def test_python_writes_the_longest_and_the_widest_program(td):
    program = td.program()
    total = sum((program.input(f"x{i}", shape=[1]) for i in range(1024)), np.zeros(1, "f4"))
    for _ in range(4096 - 1024):
        total = program.relu(total)
    program.output(total=total)
    inputs = {f"x{i}": NUMBERS[i : i + 1] for i in range(1024)}
    assert program.run(**inputs) == program.save("m")(**inputs) == NUMBERS[:1024].sum()
    program.output(more=program.relu(total))
    with pytest.raises(tensord.TensordError, match="4097 steps"):
        program.run(**inputs)


def test_python_has_the_highest_rank_and_the_longest_name(td):
    assert len(LONGEST_NAME.encode()) == 255
    tensor = td.put(LONGEST_NAME, RANK_8)
    for array in td.get(tensor), td.relu(tensor), td.relu(RANK_8), td.get_all()[LONGEST_NAME]:
        np.testing.assert_array_equal(array, RANK_8, strict=True)
    with pytest.raises(tensord.TensordError, match="8 dimensions"):
        td.put("t", RANK_8[None])
    with pytest.raises(tensord.TensordError, match="255 bytes"):
        td.put(LONGEST_NAME + "a", RANK_8)


@pytest.mark.parametrize("options", [(), ("--allow-shared-memory",)])
def test_python_gives_a_large_tensor_the_last_name_and_the_last_byte(options):
    array = np.arange(24 << 20, dtype="i4")
    limits = "--memory-limit", "96M", "--max-tensors", "1"
    with Daemon(*limits, *options) as daemon, tensord.connect(daemon.url) as td:
        td.put("t", array)
        assert np.array_equal(td.get("t"), array)


def test_tensorctl_trains_the_most_parameters(ctl, td):
    td.put_all(dict(zip(NAMES, NUMBERS, strict=True)))
    ctl("get", "-o", "all.safetensors")
    assert len(ctl("put", "all.safetensors").splitlines()) >= MOST
    td.sgd("o", NAMES, lr=2, momentum=0.5)
    # Each of these words names one file, which must be read once.
    ctl("optimizer", "step", "o", *(f"{w}=all.safetensors:{w}" for w in NAMES[::2]))
    assert [td.get(w) for w in NAMES[-2:]] == [2 - MOST, MOST - 1]
    words = [f"{w}=[1]" for w in [*NAMES, "more"]]
    assert "65537 inputs" in ctl("optimizer", "step", "o", *words, status=1)
    reply = json.loads(ctl("optimizer", "step", "o", *(f"{w}=@w0" for w in NAMES), "--json"))
    assert reply["parameters"]["step"] == 2
    ctl("optimizer", "save", "o", "state.safetensors")
    ctl("optimizer", "reset", "o")
    ctl("optimizer", "load", "o", "state.safetensors")
    assert json.loads(ctl("optimizer", "show", "o", "--json"))["step"] == 2


def test_tensorctl_has_the_highest_rank_and_the_longest_name(ctl):
    np.save("8.npy", RANK_8)
    np.save("9.npy", RANK_8[None])
    ctl("put", LONGEST_NAME, "8.npy")
    ctl("call", "relu", f"x=@{LONGEST_NAME}", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), RANK_8, strict=True)
    assert "8 dimensions" in ctl("put", "t", "9.npy", status=2)
    assert "255 bytes" in ctl("put", LONGEST_NAME + "a", "8.npy", status=2)
