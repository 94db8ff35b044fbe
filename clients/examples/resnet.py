"""Makes an ONNX file of timm's pretrained ResNet-18, without PyTorch. It is for fashion.py."""

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

SOURCE = "timm/resnet18.a1_in1k"
SIDE = 56
MEAN, DEVIATION = 73.0, 90.0  # of Fashion-MNIST's pixels


def onnx_file(classes: int) -> bytes:
    """It takes `pixels`, grey bytes of [batch, 28, 28], and gives `logits`. Its head is zero."""
    tensors = load_file(hf_hub_download(SOURCE, "model.safetensors")) | {
        "fc.weight": np.zeros((classes, 512), "f4"),
        "fc.bias": np.zeros(classes, "f4"),
        "mean": np.array(MEAN, "f4"),
        "deviation": np.array(DEVIATION, "f4"),
        "channel_axis": np.array([1]),
        "colours": np.array([1, 3, 1, 1]),
        "scales": np.array([1, 1, SIDE / 28, SIDE / 28], "f4"),
    }
    nodes: list[onnx.NodeProto] = []

    def node(op: str, *inputs: str, **attributes: object) -> str:
        nodes.append(onnx.helper.make_node(op, inputs, [f"x{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def layer(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pad = tensors[f"{conv}.weight"].shape[-1] // 2
        x = node("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return node("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    def block(x: str, name: str, stride: int) -> str:
        y = node("Relu", layer(x, f"{name}.conv1", f"{name}.bn1", stride))
        if stride > 1:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return node("Relu", node("Add", x, layer(y, f"{name}.conv2", f"{name}.bn2")))

    x = node("Unsqueeze", node("Cast", "pixels", to=onnx.TensorProto.FLOAT), "channel_axis")
    x = node("Resize", node("Div", node("Sub", x, "mean"), "deviation"), "", "scales")
    x = node("Relu", layer(node("Tile", x, "colours"), "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, stride in enumerate((1, 2, 2, 2), 1):
        x = block(block(x, f"layer{stage}.0", stride), f"layer{stage}.1", 1)
    x = node("Flatten", node("GlobalAveragePool", x))
    nodes.append(onnx.helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], transB=1))

    used = dict.fromkeys(name for each in nodes for name in each.input if name in tensors)
    graph = onnx.helper.make_graph(
        nodes,
        "resnet18",
        [onnx.helper.make_tensor_value_info("pixels", onnx.TensorProto.UINT8, ["batch", 28, 28])],
        [onnx.helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", classes])],
        [onnx.numpy_helper.from_array(tensors[name], name) for name in used],
    )
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 20)]
    )
    return bytes(model.SerializeToString())
