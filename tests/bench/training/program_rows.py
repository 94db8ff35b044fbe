"""A whole training step as a program, beside the same step in PyTorch."""

import itertools
from contextlib import nullcontext

import torch
from clock import seconds_each
from table import compared
from torch.nn import functional

import tensord

REPEAT = 200


def soft_exponential(x, alpha):
    """All three branches, as a learned alpha needs."""
    safe = torch.where(alpha == 0, 1, alpha)
    rising = torch.expm1(safe * x) / safe + safe
    shift = -safe * (x + safe)
    falling = -torch.log1p(torch.where(shift > -1, shift, 0)) / safe
    return torch.where(alpha > 0, rising, torch.where(alpha < 0, falling, x))


class Network:
    """One classifier twice: in the daemon as the model "train", and in PyTorch."""

    def __init__(self, daemon, device, widths, batch, is_learned, dtype=torch.float32):
        torch.manual_seed(0)
        self.td = tensord.connect(daemon.url)
        self.is_learned, self.depth = is_learned, len(widths) - 1
        start = {}
        for i, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            start[f"w{i}"] = torch.randn(outputs, inputs) * inputs**-0.5
            start[f"b{i}"] = torch.zeros(outputs)
        if is_learned:
            start["alpha"] = torch.full([widths[1]], 0.01)
        start = {name: value.to(dtype) for name, value in start.items()}
        x, y = torch.rand(batch, widths[0]).to(dtype), torch.randint(widths[-1], [batch])

        handles = {name: self.td.put(name, value) for name, value in start.items()}
        p = self.td.program()
        loss = self.loss(p, handles, self.td.put("x", x), self.td.put("labels", y))
        p.minimize(loss, self.td.adam("adam", handles.values(), lr=1e-4))
        self.train = p.save("train")

        self.params = {
            name: value.to(device).float().requires_grad_() for name, value in start.items()
        }
        self.batch = x.to(device), y.to(device)
        self.optimizer = torch.optim.Adam(
            self.params.values(), lr=1e-4, fused=True, capturable=device != "cpu"
        )

    def loss(self, ops, params, x, labels):
        for i in range(self.depth):
            if i and self.is_learned:
                activation = soft_exponential if ops is functional else ops.soft_exponential
                x = activation(x, params["alpha"])
            elif i:
                x = ops.relu(x)
            x = ops.linear(x, params[f"w{i}"], params[f"b{i}"])
        return ops.cross_entropy(x, labels)

    def pytorch_step(self):
        self.optimizer.zero_grad()
        # As in the daemon, half types have FP32 master weights and moments.
        x = self.batch[0]
        with torch.autocast(x.device.type, x.dtype) if x.element_size() == 2 else nullcontext():
            loss = self.loss(functional, self.params, *self.batch)
        loss.backward()
        self.optimizer.step()
        return loss

    def pytorch_graph(self):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.pytorch_step()
        with torch.cuda.graph(graph, stream=stream):
            self.pytorch_step()
        return graph


def small_network(daemon, options):
    net = Network(daemon, options.device, (64, 128, 10), 256, is_learned=True)
    ours, theirs = seconds_each(options.seconds, net.train, net.pytorch_step)
    work = "a step of 64-128-10 at batch 256"
    yield compared(f"{work}, a request each", ours, "PyTorch eager, fused Adam", theirs, 4)
    if options.device != "cpu":
        graph = net.pytorch_graph()
        ours, theirs = seconds_each(options.seconds, lambda: net.train(repeat=REPEAT), graph.replay)
        yield compared(f"{work}, `repeat`", ours / REPEAT, "PyTorch, CUDA graph", theirs, 1)


def wide_network(daemon, options):
    width = 4096 // options.shrink
    for dtype, name in (torch.float32, "FP32"), (torch.bfloat16, "BF16"):
        if options.device == "cpu" and name == "BF16":
            return
        net = Network(daemon, options.device, [width] * 5, width, is_learned=False, dtype=dtype)

        def pytorch_step(net=net):
            net.pytorch_step().item()

        # A BF16 loss has no NumPy type without ml_dtypes, so it is left as JSON.
        def request(net=net):
            net.td.request("POST", "/v2/models/train/infer", {})

        ours, theirs = seconds_each(options.seconds, request, pytorch_step)
        work = f"a step of 4 layers of {width} at batch {width}, {name}"
        yield compared(work, ours, "PyTorch eager, fused Adam", theirs, 0.95)
        net.train.delete()
        net.td.optimizer("adam").delete()
