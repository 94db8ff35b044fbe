"""ONNX files through tensorctl, which uses the C client, and through the Python client."""

import json
import os
import pickle
import subprocess

import numpy as np
import pytest

import tensord

linear = pytest.importorskip("linear_onnx")
X, W, expected = linear.X, linear.W, linear.expected


@pytest.fixture
def name(request, td):
    yield request.node.name
    if request.node.name in td.models():
        td.model(request.node.name).delete()


@pytest.fixture(params=["python", "tensorctl"])
def load(request, daemon, td, name):
    """Returns the model, or the sentence of the refusal."""

    def by_python(path):
        try:
            return td.load(name, path)
        except (ValueError, OSError, tensord.TensordError) as error:
            return str(error)

    def by_tensorctl(path):
        command = ["tensorctl", "model", "put", name, path]
        ended = subprocess.run(
            command, env=daemon.environment(), capture_output=True, text=True, check=False
        )
        return ended.stderr if ended.returncode else td.model(name)

    return by_python if request.param == "python" else by_tensorctl


@pytest.mark.parametrize("how", [{}, {"external": True}, {"external": True, "one_file": False}])
def test_external_data_goes_along(load, tmp_path, monkeypatch, how):
    path = linear.save(tmp_path / 'my "mödels"' / "a model", **how)
    np.testing.assert_array_equal(load(path)(x=X), expected())
    monkeypatch.chdir(path.parent)
    assert load(path.name).versions == [1]


def test_links_within_the_folder_are_followed(load, tmp_path):
    linear.save_naming(tmp_path / "real/model.onnx", "./sub/w")
    (tmp_path / "real/weights").write_bytes(W.tobytes())
    (tmp_path / "real/sub").mkdir()
    (tmp_path / "real/sub/w").symlink_to("../weights")
    (tmp_path / "link").symlink_to("real")
    np.testing.assert_array_equal(load(tmp_path / "link/model.onnx")(X), expected())


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_hugging_face_snapshot_is_links_to_blobs(load, tmp_path, is_shared):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/1f/onnx"
    linear.save_naming(blobs / "0a", "model.onnx_data")
    if is_shared:
        (tmp_path / "blobs/cc").mkdir(parents=True)
        (blobs / "0b").symlink_to("../../blobs/cc/ccdd")
    (blobs / "0b").write_bytes(W.tobytes())
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/0a")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/0b")
    np.testing.assert_array_equal(load(snapshot / "model.onnx")(X), expected())


@pytest.mark.parametrize(
    "location", ["../1-private/w", "{private}/w", "file-link", "folder-link/w", "blob-link"]
)
def test_no_location_leads_out_of_the_folder(load, td, name, tmp_path, location):
    folder, private = tmp_path / "m/snapshots/1", tmp_path / "m/snapshots/1-private"
    path = linear.save_naming(folder / "model.onnx", location.format(private=private))
    private.mkdir()
    (private / "w").write_bytes(W.tobytes())
    (folder / "file-link").symlink_to(private / "w")
    (folder / "folder-link").symlink_to(private)
    (tmp_path / "m/blobs").symlink_to(private)
    (folder / "blob-link").symlink_to("../../blobs/w")
    assert "outside the model's folder" in load(path)
    assert name not in td.models()


def test_what_is_wrong_with_a_file_is_named(load, tmp_path):
    path = linear.save_naming(tmp_path / "model.onnx", "absent.data")
    assert "absent.data" in load(path)
    os.mkfifo(tmp_path / "absent.data")
    assert "absent.data" in load(path)
    whole = linear.model().SerializeToString()
    for contents, cause in (whole[:-20], "cut off"), (b"", "empty"), (b"PK\3\4...", "torch.save"):
        (tmp_path / "model.pt").write_bytes(contents)
        assert cause in load(tmp_path / "model.pt")
    os.truncate(path, 3 << 30)
    assert "limit of 2 GiB" in load(path)


def test_versions_from_python(td, name):
    model = td.load(name, linear.model().SerializeToString(), keep=2, batching=False)
    assert (model.inputs, model.outputs, model.versions) == (("x",), ("y",), [1])
    assert td.request("GET", f"/v2/models/{name}/config")["max_batch_size"] == 0
    (w,) = model.weights
    np.testing.assert_array_equal(w, W)
    for scale in 2, 3:
        td.put(w, scale * W)
        np.testing.assert_array_equal(model(X), expected(scale - 1))
        assert model.publish() == scale
    assert model.versions == [2, 3]
    assert td.models().count(name) == 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model.version(2)))(X), expected(2))
    model.version(3).delete()
    model.unload()
    with pytest.raises(tensord.TensordError, match="unloaded"):
        model(X)
    model.load()
    np.testing.assert_array_equal(model(X.tolist()), expected(2))


def test_inputs_may_come_as_a_mapping_and_a_wrong_name_is_explained(td, name):
    model = td.load(name, linear.model().SerializeToString())
    np.testing.assert_array_equal(model({"x": X}), expected())
    with pytest.raises(tensord.TensordError, match=r'"z".*The inputs are x'):
        model(z=X)


def test_a_model_in_a_program(td, name):
    model = td.load(name, linear.model().SerializeToString())
    td.put(model.weights[0], 2 * W)
    p = td.program()
    x = p.input("rows")
    with pytest.raises(TypeError, match="no input 'z'"):
        p.model(model, z=x)
    with pytest.raises(tensord.TensordError, match="x"):
        p.model(model, p.input("wide", "f4", (-1, 4)))
    served, working = p.model(model, x=x), p.model(name, x, version="working")
    assert (x.shape, served.shape, served.dtype) == ((-1, 3), (-1, 2), "f4")
    p.output(served=served, working=working.sum(1), first=p.model(model.version(1), X))
    results = p.run(rows=X.tolist())
    np.testing.assert_array_equal(results.served, expected())
    np.testing.assert_array_equal(results.working, expected(2).sum(1))
    np.testing.assert_array_equal(results.first, expected())


def test_versions_from_tensorctl(daemon, td, tmp_path):
    def ctl(line, **options):
        return daemon.run("tensorctl", *line.split(), cwd=tmp_path, **options)

    path = linear.save(tmp_path / "m.onnx")
    with path.open("rb") as file:
        printed = ctl("model put m - --precision bf16 --keep 2 --no-batching", stdin=file)
    assert printed.startswith("m: bf16, 1 weights, version 1\n")
    assert daemon.call("GET", "/v2/models/m/config")["max_batch_size"] == 0
    for scale in 2, 3:
        td.put("m/w", scale * W)
        assert ctl("model publish m") == f"{scale}\n"
    assert ctl("model versions m").split() == ["2", "3"]
    assert ctl("model ls").split().count("m") == 1
    ctl("model rm m 3")
    ctl("model rm m ../x", status=2)
    ctl("model unload m")
    assert "unloaded" in ctl("call m x=[[1,0,0]]", status=1)
    ctl("model load m")
    assert json.loads(ctl("call m x=[[1,0,0]] --json"))["outputs"][0]["data"] == [0.5, 1.5]
    ctl("model rm m")
    assert not td.tensors("m/")
    assert "for ONNX files" in ctl("model put p - --keep 2", input='{"steps": []}', status=2)


def test_an_exported_version_runs_in_onnx_runtime(daemon, td, name, tmp_path):
    import onnxruntime

    def results(file):
        return onnxruntime.InferenceSession(file).run(None, {"x": X})[0]

    model = td.load(name, linear.save(tmp_path / "model.onnx", external=True))
    td.put(model.weights[0], 2 * W)
    np.testing.assert_array_equal(results(model.export()), expected())
    model.publish()
    daemon.run("tensorctl", "model", "get", name, "-o", tmp_path / "new.onnx")
    np.testing.assert_array_equal(results(tmp_path / "new.onnx"), expected(2))
    np.testing.assert_array_equal(results(model.version(1).export()), expected())
    with pytest.raises(tensord.TensordError, match="was not loaded from an ONNX file"):
        td.model("relu").export()
