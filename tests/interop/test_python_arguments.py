"""What a caller tells the Python client is carried out or refused, and never dropped."""

import json
import pickle

import numpy as np
import pytest
from harness import Daemon, write_tenants

import tensord


def test_a_second_minimize_with_one_optimizer_is_refused_and_the_first_stands(td):
    w, v = td.full("twice.w", 1, 1), td.full("twice.v", 1, 1)
    optimizer = td.sgd("twice", [w, v], lr=0.25)
    p = td.program()
    p.minimize(p.mse_loss(w, [0]), optimizer)
    with pytest.raises(ValueError, match="minimize the sum"):
        p.minimize(p.mse_loss(v, [0]), "twice")
    assert p.run() == 1
    assert (w.numpy(), v.numpy()) == (0.5, 1)


def test_a_resident_tensor_does_not_stand_in_for_a_missing_input(td):
    y = td.full("y", 1, 3)
    p = td.program()
    p.mse_loss(p.input("x"), p.input("y"))
    for call in p.run, p.save("needs_y"):
        for given in {"x": [1]}, {"x": [1], "y": None}:
            with pytest.raises(tensord.TensordError, match='"y" is missing') as caught:
                call(**given)
            assert caught.value.code == "missing_input"
        assert call([1], y) == call([1], "y") == call([1], **{"input.y": "y"}) == 4


def test_an_input_keeps_what_was_declared(td):
    p = td.program()
    p.input("x", "f8", (-1, 1))
    p.relu(p.input("x"))
    for conflict in {"dtype": "f4"}, {"shape": (2,)}:
        with pytest.raises(ValueError, match="already has"):
            p.input("x", **conflict)
    for call in p.run, p.save("declared"):
        assert call([[0.1]]).tolist() == [[0.1]]


def test_numbers_that_do_not_fit_the_declared_type_are_refused(td):
    p = td.program()
    p.detach(p.input("x", "i1"))
    assert p.run([3]).dtype == "i1"
    with pytest.raises(tensord.TensordError, match="300"):
        p.run([300])


def test_a_step_keeps_the_lists_that_it_was_given(td):
    p, numbers, shape = td.program(), [1, 2], [2, 1]
    p.output(first=p.reshape(numbers, shape=shape))
    numbers[0], shape[:] = 5, [1, 2]
    p.output(second=p.reshape(numbers, shape=shape))
    assert [each.tolist() for each in p.run()] == [[[1], [2]], [[5, 2]]]


def test_a_value_has_no_truth_and_hides_no_tensor(td):
    p = td.program()
    y = p.relu([1])
    with pytest.raises(TypeError, match="not computed"):
        bool(y)
    p.relu(td.full(y.name, 1, 7))
    with pytest.raises(ValueError, match="names two things"):
        p.run()


def test_runs_send_the_same_steps_until_the_program_changes(td, monkeypatch):
    bodies, post = [], td._transport.post

    def recording(path, body, *rest):
        bodies.append(body[0])
        return post(path, body, *rest)

    monkeypatch.setattr(td._transport, "post", recording)
    p = td.program()
    y = p.relu(p.input("x"))
    assert p.run([1]) == 1
    assert p.run(np.full(2, 2, "f4"), repeat=2).tolist() == [2, 2]
    first, second = (body[body.index(b'"steps"') : body.index(b'],"outputs"')] for body in bodies)
    assert first == second
    assert json.loads(bodies[0])["steps"][0]["op"] == "relu"

    tripled = y * 3
    assert p.run([1]) == 3
    p.output(y=y, tripled=tripled)
    assert p.run([1]).named == {"y": 1, "tripled": 3}
    p.store(y * 2, "changed")
    p.run([1])
    p.store(tripled, "changed.again")
    p.run([1])
    assert (td.get("changed"), td.get("changed.again")) == (2, 3)
    w = td.full("changed.w", 1)
    loss = p.mse_loss(w, [1])
    p.run([1])
    p.minimize(loss, td.sgd("changed", w, lr=0.5))
    p.run([1])
    assert w.numpy() == 1


def test_nothing_is_given_twice(td):
    w = td.full("once", 1)
    optimizer = td.sgd("once", w, lr=1, algorithm="sgd")
    p = td.program()
    p.store(p.relu(w), "a")
    for mistake in (
        lambda: optimizer.step({w: [1], "once": [2]}),
        lambda: optimizer.change([{"params": w}], groups=[{"lr": 2}]),
        lambda: td.adam("other", w, algorithm="sgd"),
        lambda: td.gae(lambda_=0.5, **{"lambda": 1}),
        lambda: td.relu(w, store="a", **{"store.y": "b"}),
        lambda: p.run(**{"store.%0.y": "b"}),
        lambda: p.save("other", **{"store.%0.y": "b"}),
    ):
        with pytest.raises(TypeError, match="twice"):
            mistake()
    assert optimizer.info()["step"] == 0


def test_what_is_empty_or_reserved_is_not_skipped(td):
    with pytest.raises(tensord.TensordError, match="params"):
        td.sgd("emptied", td.full("emptied", 1)).change([])
    with pytest.raises(ValueError, match="reserves"):
        td.put_all({"__metadata__": np.zeros(0)}, "reserved/")
    p = td.program()
    p.output(y_=p.relu(p.input("self")))
    p.run(self=[2], **{"store.y_": "underscore"})
    assert td.get("underscore") == 2


def test_a_handle_of_another_daemon_or_tenant_is_refused(td, tmp_path):
    here = td.full("shared name", 1, 1)
    with Daemon("--listen", f"unix:{tmp_path}/socket") as other:
        far = tensord.connect(other.url)
        there = far.full("shared name", 1, 2)
        for mistake in td.relu, td.get, td.program().relu, lambda w: td.sgd("foreign", w):
            with pytest.raises(ValueError, match="another daemon"):
                mistake(there)
        with pytest.raises(ValueError, match="another daemon"):
            td.program().minimize(here, far.sgd("foreign", there))
        assert tensord.connect(f"unix:{tmp_path}/socket").relu(there) == 2
        assert td.relu(pickle.loads(pickle.dumps(here))) == 1
    with Daemon("--tenants", write_tenants(tmp_path / "tenants.json", "a", "b")) as daemon:
        a, b = (tensord.connect(daemon.url, token) for token in "ab")
        b.full("w", 1)
        with pytest.raises(ValueError, match="or token"):
            b.relu(a.full("w", 1))


def test_the_callers_token_and_headers_win(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORD_TOKEN", "a")
    with Daemon("--tenants", write_tenants(tmp_path / "tenants.json", "a", "b")) as daemon:
        td = tensord.connect(daemon.url)
        assert td.request("GET", "/v2", headers={"authorization": "Bearer b"})["tenant"] == "b"
        with pytest.raises(tensord.TensordError, match="unauthorized"):
            pickle.loads(pickle.dumps(tensord.connect(daemon.url, ""))).info()
        optimizer = td.sgd("keyed", td.full("w", 1))
        for _ in range(2):
            step = "POST", "/v2/optimizers/keyed/step", {"inputs": {"w": [1]}}
            td.request(*step, headers={"idempotency-key": "mine"})
        assert optimizer.info()["step"] == 1


def test_no_part_of_an_address_is_dropped(td):
    for url in td.url.replace("//", "//user:secret@"), f"{td.url}?token=a":
        with pytest.raises(ValueError, match="a user, a query"):
            tensord.connect(url)
    with pytest.raises(ValueError, match="percent-encoded"):
        td.request("GET", "/v2/tensors/two words")


def test_a_sharded_round_needs_a_worker(daemon):
    start, gradients = {"w": np.zeros(1, "f4")}, {"w": np.ones(1, "f4")}
    optimizer = tensord.ShardedOptimizer([daemon.url], "round", start, accumulate=2)
    with pytest.raises(TypeError, match="name the worker"):
        optimizer.step(gradients, 0)
    with pytest.raises(TypeError, match="no outputs"):
        optimizer.step(gradients, 0, worker="a", outputs=["round/w"])
    for worker, steps in ("a", 0), ("a", 0), ("b", 1):
        optimizer.step(gradients, 0, worker=worker)
        assert optimizer.steps() == [steps]
