"""Triton's load and unload, by its unmodified client, and --model-repository."""

import base64
import json
import os
import subprocess

import numpy as np
import pytest
from harness import PROGRAM, Daemon, RefusedError, Server, write_tenants

import tensord

http = pytest.importorskip("tritonclient.http")
linear = pytest.importorskip("linear_onnx")
X, expected = linear.X, linear.expected
WHOLE = linear.model().SerializeToString()

TUNED = """\ufeff# As people write it.\r
name: "tuned"\r
platform: "onnxruntime_onnx"
max_batch_size: 8
default_model_filename: "net.onnx"
version_policy: { specific: { versions: [1, 2] } }
input [ { name: "x", data_type: TYPE_FP32, dims: [ 3 ] } ]
output { name: 'y' data_type: TYPE_FP32 dims: 2 }
dynamic_batching { preferred_batch_size: [4, 8] }
instance_group [{ count: 2; kind: KIND_GPU }]
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
parameters { key: "precision" value: { string_value: "bf16" } }
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root") / "models"
    linear.save(folder.parent / "1/model.onnx")
    linear.save(folder.parent / "outside/1/model.onnx")
    for version in 2, 10:
        linear.save(folder / f"plain/{version}/model.onnx", version, external=True)
    linear.save(folder / "plain/011/model.onnx")
    linear.save(folder / "nested/1/model.onnx/model.onnx", external=True, one_file=False)
    for version in 1, 2, 3:
        linear.save(folder / f"tuned/{version}/net.onnx", version)
    (folder / "tuned/config.pbtxt").write_text(TUNED)
    linear.save(folder / "stateful/1/model.onnx")
    (folder / "stateful/config.pbtxt").write_text("sequence_batching {}")
    linear.save(folder / "renamed/1/model.onnx")
    (folder / "renamed/config.pbtxt").write_text('default_model_filename: "../../../1/model.onnx"')
    linear.save_naming(folder / "linked/1/model.onnx", "w")
    (folder.parent / "w").write_bytes(linear.W.tobytes())
    (folder / "linked/1/w").symlink_to(folder.parent / "w")
    (folder / "pipe/1").mkdir(parents=True)
    os.mkfifo(folder / "pipe/1/model.onnx")
    (folder / ".git").mkdir()
    (folder / "README.md").write_text("Our models")
    return folder


@pytest.fixture(scope="module")
def daemon(repository):
    with Daemon("--model-repository", repository, "--max-json", "1M") as started:
        yield started


@pytest.fixture
def client(daemon):
    with http.InferenceServerClient(daemon.address) as opened:
        yield opened


def infer(client, name, version=""):
    x = http.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)
    return client.infer(name, [x], version).as_numpy("y")


def states(client, name):
    index = client.get_model_repository_index()
    return [(each.get("version"), each["state"]) for each in index if each["name"] == name]


def refusal(daemon, name, body=None):
    with pytest.raises(RefusedError) as raised:
        daemon.call("POST", f"/v2/repository/models/{name}/load", body)
    return str(raised.value)


def test_tritonclient_loads_lists_calls_and_unloads(client, tmp_path):
    linear.save(tmp_path / "model.onnx", external=True)
    files = {f"file:1/{path.name}": path.read_bytes() for path in tmp_path.iterdir()}
    client.load_model("sent", config='{"backend": "onnxruntime"}', files=files)
    assert states(client, "sent") == [("1", "READY")]
    np.testing.assert_array_equal(infer(client, "sent"), expected())

    config = json.dumps(client.get_model_config("sent"))
    files["file:7/model.onnx"] = linear.model(7).SerializeToString()
    client.load_model("sent", config=config, files=files)
    np.testing.assert_array_equal(infer(client, "sent", "7"), expected(7))
    np.testing.assert_array_equal(infer(client, "sent", "1"), expected())

    client.unload_model("sent")
    assert not client.is_model_ready("sent")
    assert {state for _, state in states(client, "sent")} == {"UNAVAILABLE"}
    with pytest.raises(http.InferenceServerException, match="unloaded"):
        infer(client, "sent")
    client.load_model("sent")
    np.testing.assert_array_equal(infer(client, "sent"), expected(7))


def test_a_file_is_not_bound_by_the_limits_of_json(client):
    large = linear.model()
    large.graph.initializer.add(name="unused", data_type=2, dims=[2**24], raw_data=bytes(2**24))
    client.load_model("large", files={"file:1/model.onnx": large.SerializeToString()})
    np.testing.assert_array_equal(infer(client, "large"), expected())


def test_base64_as_other_encoders_write_it(daemon, client):
    made = linear.model()
    made.doc_string = "???>>>" * 3
    text = json.dumps(base64.encodebytes(made.SerializeToString()).decode())
    assert all(each in text for each in ("/", "+", "\\n"))
    text = text.replace("/", "\\/").replace("+", "\\u002B")
    body = f'{{ "parameters" : {{ "file:1\\/model.onnx" :\n{text} }} }}'
    daemon.call("POST", "/v2/repository/models/escaped/load", body.encode())
    np.testing.assert_array_equal(infer(client, "escaped"), expected())


def nested_graphs(depth):
    def field(number, contents):
        size = len(contents)
        return (
            bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + contents
        )

    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(6, graph)))
    made = linear.model()
    outermost = made.graph.SerializeToString() + graph
    made.ClearField("graph")
    return made.SerializeToString() + field(7, outermost)


def cyclic():
    made = linear.model()
    made.graph.node[1].input[0] = "y"
    return made.SerializeToString()


def oversized():
    made = linear.model()
    made.graph.initializer[0].dims[:] = 2**40, 2**40
    return made.SerializeToString()


BAD_FILES = {
    "cut off": lambda _: WHOLE[:-20],
    "empty": lambda _: b"",
    "Git LFS pointer": lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "torch.save": lambda _: b"PK\3\4\0\0\x08\x08",
    "HTML": lambda _: b"<!doctype html><title>404</title>",
    "If": lambda _: nested_graphs(5000),
    "cycle": lambda _: cyclic(),
    "too large": lambda _: oversized(),
    "Frobnicate": lambda _: linear.model(op="Frobnicate").SerializeToString(),
    "is missing": lambda folder: linear.save(folder / "m.onnx", external=True).read_bytes(),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_400_and_the_old_model_serves_on(daemon, client, tmp_path, cause):
    client.load_model("steady", files={"file:1/model.onnx": WHOLE})
    contents = BAD_FILES[cause](tmp_path)
    body = {"parameters": {"file:1/model.onnx": base64.b64encode(contents).decode()}}
    with pytest.raises(RefusedError, match=f"^400: .*{cause}"):
        daemon.send("PUT", "/v2/models/steady?format=onnx", contents)
    sentence = refusal(daemon, "steady", body)
    assert sentence.startswith("400")
    assert cause in sentence
    np.testing.assert_array_equal(infer(client, "steady"), expected())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"parameters": {"file:1/model.onnx": "*"}}, "not base64"),
        ({"parameters": {"file:1/model.onnx": 1}}, "string of base64"),
        ({"parameters": {"file:1/model.pt": ""}}, 'none of the files is "file:1/model.onnx"'),
        ({"parameters": {"config": {}}}, "string that holds JSON"),
        ({"parameters": {"config": "name: 'x'"}}, "not valid JSON"),
        ({"parameters": {"config": '{"backend": "python"}'}}, "only ONNX"),
        ({"parameters": {"files": ""}}, "unknown parameter"),
        (b'{"parameters": {"file:1/model.onnx": "AAAA', "cut off"),
        ([], "must be objects"),
    ],
)
def test_a_bad_request_is_400(daemon, body, cause):
    assert cause in (sentence := refusal(daemon, "bad", body))
    assert sentence.startswith("400")


def test_the_repository_is_served_from_the_start(daemon, client):
    assert states(client, "plain") == [("10", "READY")]
    np.testing.assert_array_equal(infer(client, "plain", "10"), expected(10))
    np.testing.assert_array_equal(infer(client, "nested"), expected())
    metadata = client.get_model_metadata("tuned")
    assert (metadata["versions"], metadata["precision"]) == (["2"], "bf16")
    assert states(client, ".git") == states(client, "README.md") == []


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("stateful", "may change the results: sequence_batching"),
        ("renamed", "has no 1/../"),
        ("linked", "outside the model's folder"),
        ("pipe", "not a regular file"),
    ],
)
def test_a_bad_model_there_is_logged_and_refused(daemon, client, repository, name, cause):
    assert cause in (sentence := refusal(daemon, name))
    assert cause in daemon.log()
    assert str(repository) not in sentence
    assert states(client, name) == [(None, "UNAVAILABLE")]


@pytest.mark.parametrize("name", ["%2E%2E", "..%2Foutside", "plain%2F", "README.md", "absent"])
def test_a_name_is_never_a_path(daemon, name):
    assert refusal(daemon, name).startswith("404")


def test_load_finds_what_is_new(client, repository):
    for version in 1, 2:
        linear.save(repository / f"later/{version}/model.onnx", version)
        client.load_model("later")
        np.testing.assert_array_equal(infer(client, "later", str(version)), expected(version))
    client.unload_model("later")
    client.load_model("later")
    assert states(client, "later") == [("1", "READY"), ("2", "READY")]


def test_a_restart_keeps_what_was_published(tmp_path):
    linear.save(tmp_path / "models/m/5/model.onnx")
    options = "--model-repository", tmp_path / "models", "--state-dir", tmp_path / "state"
    with Daemon(*options) as daemon, tensord.connect(daemon.url) as td:
        td.put("m/w", 3 * linear.W)
        assert td.model("m").publish() == 6
        daemon.kill()
    with Daemon(*options) as daemon, tensord.connect(daemon.url) as td:
        assert td.model("m").versions == [5, 6]
        np.testing.assert_array_equal(td.model("m")(X), expected(3))


@pytest.mark.parametrize("crashes", [False, True])
def test_a_restart_takes_new_files_and_undoes_nothing(tmp_path, crashes):
    names = "followed", "replaced", "unloaded"
    for name in names:
        linear.save(tmp_path / f"models/{name}/1/model.onnx")
    options = "--model-repository", tmp_path / "models", "--state-dir", tmp_path / "state"
    with Daemon(*options) as daemon, tensord.connect(daemon.url) as td:
        td.load("replaced", linear.model(3).SerializeToString())
        td.model("unloaded").unload()
        if crashes:
            daemon.kill()
    for name in names:
        linear.save(tmp_path / f"models/{name}/1/model.onnx", 2)
    with Daemon(*options) as daemon, tensord.connect(daemon.url) as td:
        np.testing.assert_array_equal(td.model("followed")(X), expected(2))
        np.testing.assert_array_equal(td.model("replaced")(X), expected(3))
        with pytest.raises(tensord.TensordError, match="unloaded"):
            td.model("unloaded")(X)


def test_other_tenants_than_default_load_their_own(repository, tmp_path):
    tenants = write_tenants(tmp_path / "tenants.json", "a", "default")
    with Daemon("--model-repository", repository, "--tenants", tenants) as daemon:
        a, default = Server(daemon.port, "a"), Server(daemon.port, "default")
        assert a.call("GET", "/v2/usage")["models"] == []
        a.call("POST", "/v2/repository/models/plain/load")
        default.call("POST", "/v2/repository/models/plain/unload")
        assert a.call("GET", "/v2/models/plain/ready")["ready"]


def test_a_repository_that_is_not_there_fails_the_start(tmp_path):
    command = PROGRAM, "--listen=127.0.0.1:0", "--device=cpu", "--model-repository", tmp_path / "no"
    ended = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert ended.returncode == 1
    assert "--model-repository: the folder cannot be read" in ended.stderr
