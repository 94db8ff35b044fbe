"""Sends PyTorch tensors to the daemon as binary data, with only the standard library."""

import http.client
import json

import torch
from harness import RefusedError
from reference.case import DATATYPES, datatype_of

HEADER_LENGTH = "Inference-Header-Content-Length"


def bytes_of(tensor):
    flat = tensor.flatten().clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().tobytes()


def tensor_from(data, datatype, shape):
    dtype = DATATYPES[datatype]
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.reshape(shape)


class TensorClient(http.client.HTTPConnection):
    def __init__(self, daemon):
        super().__init__(daemon.address, timeout=60)

    def exchange(self, method, path, body, headers):
        self.request(method, path, body, headers)
        reply = self.getresponse()
        data = reply.read()
        if reply.status != 200:
            raise RefusedError(reply.status, json.loads(data))
        return reply, data

    def store(self, name, tensor):
        shape = ",".join(map(str, tensor.shape))
        query = f"format=raw&datatype={datatype_of(tensor)}&shape={shape}"
        self.exchange("PUT", f"/v2/tensors/{name}?{query}", bytes_of(tensor), {})

    def fetch(self, name):
        reply, data = self.exchange("GET", f"/v2/tensors/{name}?format=raw", None, {})
        shape = [int(length) for length in reply.headers["Tensor-Shape"].split(",") if length]
        return tensor_from(data, reply.headers["Tensor-Datatype"], shape)

    def infer(self, path, inputs, parameters):
        """Returns the outputs by name, and the reply's parameters."""
        described = [
            {
                "name": name,
                "datatype": datatype_of(tensor),
                "shape": list(tensor.shape),
                "parameters": {"binary_data_size": tensor.nbytes},
            }
            for name, tensor in inputs.items()
        ]
        request = {"inputs": described, "parameters": {"binary_data_output": True, **parameters}}
        header = json.dumps(request).encode()
        body = b"".join([header, *map(bytes_of, inputs.values())])
        reply, data = self.exchange("POST", path, body, {HEADER_LENGTH: str(len(header))})
        end = int(reply.headers.get(HEADER_LENGTH, len(data)))
        answer = json.loads(data[:end])
        outputs = {}
        for output in answer["outputs"]:
            start, end = end, end + output["parameters"]["binary_data_size"]
            outputs[output["name"]] = tensor_from(
                data[start:end], output["datatype"], output["shape"]
            )
        return outputs, answer.get("parameters", {})
