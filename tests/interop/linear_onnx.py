"""y = x·w + b as an ONNX file, saved in the ways that people save models."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

X = np.array([[1, 2, 3], [4, 5, 6]], "f4")
W = np.arange(6, dtype="f4").reshape(3, 2)
B = np.array([0.5, -0.5], "f4")


def expected(scale=1):
    return X @ (scale * W) + B


def model(scale=1, op="Add"):
    """`w` is an initializer, and `b` a Constant."""
    nodes = [
        helper.make_node("Constant", [], ["b"], value=numpy_helper.from_array(B, "bias")),
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node(op, ["product", "b"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 3])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", 2])
    graph = helper.make_graph(nodes, "linear", [x], [y], [numpy_helper.from_array(scale * W, "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def save(path, scale=1, external=False, one_file=True):
    """External data goes to PATH.data, or to a file for each tensor."""
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        model(scale),
        path,
        format="protobuf",
        save_as_external_data=external,
        all_tensors_to_one_file=one_file,
        location=f"{path.name}.data",
        size_threshold=0,
        convert_attribute=True,
    )
    return path


def save_naming(path, location):
    """A model whose `w` is the file at `location`, which is not written."""
    made = model()
    onnx.external_data_helper.set_external_data(made.graph.initializer[0], location)
    made.graph.initializer[0].ClearField("raw_data")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(made.SerializeToString())
    return path
