"""A random program, built step by step beside the same computation in PyTorch."""

import math
import random
from dataclasses import dataclass

import torch
from drawing import Floats, indices, lengths
from op_generators import GENERATORS, TWICE_DIFFERENTIABLE
from reference.case import as_leaf

# A port with no rule is seldom given a trained value, or few programs would be accepted.
REFUSAL_RATE = 0.05
# Exponentials of larger values would drown the rest of the gradient.
LARGEST_OPERAND = 4


@dataclass(eq=False)
class Value:
    name: str
    tensor: torch.Tensor

    @property
    def shape(self):
        return tuple(self.tensor.shape)


def as_list(results):
    return results if isinstance(results, list) else [results]


def has_grad_model(op):
    return any("gradient" in port for port in op["inputs"])


def is_loss(op):
    return op["outputs"][0]["name"] == "loss"


def models_of(op):
    return [op["name"], f"{op['name']}_grad"] if has_grad_model(op) else [op["name"]]


def float_ports(op, model):
    ports = [port["name"] for port in op["inputs"] if port["kind"] != "index"]
    return ports + ["grad_y"] * (model != op["name"] and not is_loss(op))


class RandomProgram:
    """`ops` is the daemon's table, by name. A trained value feeds `port` of a step of `model`."""

    def __init__(self, seed, ops, model, port):
        self._rng = random.Random(seed)
        self._ops = ops
        self._value_count = 0
        self._pool = []  # the FP64 values that later steps may read
        self.steps = []
        self.parameters = []
        self.frozen = []  # resident, but not the optimizer's
        self.generators = []
        self.inputs = []
        # Filled by loss.tensor.backward(): each (step, port) with no rule that it reaches.
        self.refusals = set()
        self.rounds_to_fp32 = False
        # Where one is 0, PyTorch and the daemon need not agree on whether there is a gradient.
        self.has_second_derivatives = False

        self._add_random_steps()
        focus = self._add_step(model, port)
        self._add_random_steps()
        self.loss = self._finish(focus)

    def _named(self, tensor):
        self._value_count += 1
        return Value(f"v{self._value_count}", tensor)

    def _normal(self, shape):
        numbers = [self._rng.gauss(0, 1) for _ in range(math.prod(shape))]
        return torch.tensor(numbers, dtype=torch.float64).reshape(shape)

    def _constant(self, tensor):
        value = self._named(tensor)
        self._rng.choice([self.inputs, self.inputs, self.frozen]).append(value)
        return value

    def _parameter(self, shape):
        tensor = self._normal(shape)
        value = self._named(as_leaf(tensor.float() if self._rng.random() < 0.05 else tensor))
        self.parameters.append(value)
        return self._widened(value)

    def _widened(self, value):
        if value.tensor.dtype == torch.float64:
            return value
        self.rounds_to_fp32 |= value.tensor.is_floating_point()
        return self._apply("cast", {"x": value}, datatype="FP64")

    def _with_refusals(self, result, inputs):
        """Makes `result` depend on the inputs, and notes it if a gradient goes back to one."""
        step = len(self.steps)
        for port, value in inputs.items():
            if value.tensor.requires_grad:
                link = 0 * value.tensor.sum()
                link.register_hook(lambda _, at=(step, port): self.refusals.add(at))
                result = result + link.to(result.dtype)
        return result

    def _outputs_of(self, op, inputs, parameters):
        generator = GENERATORS[op["name"]]
        stopped = generator.constant | generator.refused
        tensors = {
            port: value.tensor.detach() if port in stopped else value.tensor
            for port, value in inputs.items()
        }
        refused = {port: value for port, value in inputs.items() if port in generator.refused}
        results = as_list(generator.formula(**tensors, **parameters))
        return {
            # A copy, since a formula may return the very tensor that it was given.
            port["name"]: self._with_refusals(result.clone(), refused)
            for port, result in zip(op["outputs"], results, strict=True)
        }

    def _differentiable_gradients_of(self, op, inputs, parameters):
        self.has_second_derivatives = True
        generator = GENERATORS[op["name"]]
        tensors = {
            port: value.tensor.detach() if port in generator.constant else value.tensor
            for port, value in inputs.items()
        }
        upstream = tensors.pop("grad_y", None)
        names = {port["name"]: port.get("gradient") for port in op["inputs"]}
        variables = {
            port: tensor.clone() if tensor.requires_grad else as_leaf(tensor)
            for port, tensor in tensors.items()
            if names[port]
        }
        result = as_list(generator.formula(**tensors | variables, **parameters))[0]
        upstream = torch.ones_like(result) if upstream is None else upstream
        gradients = torch.autograd.grad(result, [*variables.values()], upstream, create_graph=True)
        is_trained = any(each.requires_grad for each in [upstream, *tensors.values()])
        return {
            names[port]: gradient.clone() if is_trained else gradient.detach()
            for port, gradient in zip(variables, gradients, strict=True)
        }

    def _gradients_of(self, op, inputs, parameters):
        if op["name"] in TWICE_DIFFERENTIABLE:
            return self._differentiable_gradients_of(op, inputs, parameters)
        generator = GENERATORS[op["name"]]
        tensors = {port: value.tensor.detach() for port, value in inputs.items()}
        upstream = tensors.pop("grad_y", None)
        names = {port["name"]: port.get("gradient") for port in op["inputs"]}
        leaves = {port: as_leaf(tensor) for port, tensor in tensors.items() if names[port]}
        result = as_list(generator.formula(**tensors | leaves, **parameters))[0]
        result.backward(torch.ones_like(result) if upstream is None else upstream)
        refused = {port: value for port, value in inputs.items() if port not in generator.constant}
        return {
            names[port]: self._with_refusals(leaf.grad, refused) for port, leaf in leaves.items()
        }

    def _append(self, model, inputs, parameters):
        """Returns the step's outputs by port."""
        op = self._ops[model.removesuffix("_grad")]
        results = {}
        if model == op["name"] or is_loss(op):
            results |= self._outputs_of(op, inputs, parameters)
        if model != op["name"]:
            results |= self._gradients_of(op, inputs, parameters)
        # Some gradients are left unnamed, so that they are not computed.
        kept = [port for port in results if self._rng.random() < 0.8] or list(results)
        outputs = {port: self._named(results[port]) for port in kept}
        self.steps.append(
            {
                "op": model,
                "inputs": {port: value.name for port, value in inputs.items()},
                "outputs": {port: value.name for port, value in outputs.items()},
                "parameters": parameters,
            }
        )
        return outputs

    def _apply(self, op, inputs, **parameters):
        return self._append(op, inputs, parameters)["y"]

    def _selected(self, value, index):
        flat = self._apply("reshape", {"x": value}, shape=[-1])
        return self._apply("index_select", {"x": flat, "index": self._constant(index)}, dim=0)

    def _fitted(self, value, shape):
        """Repeats or drops elements as needed."""
        if value.shape == shape:
            return value
        count = math.prod(shape)
        if value.tensor.numel() != count:
            value = self._selected(value, indices(self._rng, [count], value.tensor.numel()))
        return self._apply("reshape", {"x": value}, shape=list(shape))

    def _within(self, value, domain):
        largest = value.tensor.abs().max().item()
        if largest > LARGEST_OPERAND:
            value = self._apply("scale", {"x": value}, factor=self._rng.uniform(1, 3) / largest)
        if domain == "ascending":
            return self._selected(value, value.tensor.argsort())
        if domain == "distinct":  # so that no rounding decides a comparison
            return self._apply(
                "add", {"a": value, "b": self._constant(self._normal(value.shape) / 4)}
            )
        if domain == "other probability":
            return self._within(self._within(value, "distinct"), "probability")
        if domain == "real":
            return value
        return self._apply("sigmoid" if domain == "probability" else "softplus", {"x": value})

    def _operand(self, wanted, must_train=False, may_train=True):
        rng = self._rng
        pool = [value for value in self._pool if value.tensor.requires_grad or not must_train]
        alike = [value for value in pool if value.shape == wanted.shape]
        if pool and rng.random() < 0.75:
            value = rng.choice(alike if alike and rng.random() < 0.7 else pool[-6:])
            value = self._fitted(value, wanted.shape)
        elif must_train or rng.random() < 0.75:
            value = self._parameter(wanted.shape)
            self._pool.append(value)
        else:
            value = self._constant(self._normal(wanted.shape))
        value = self._within(value, wanted.domain)
        return value if may_train or must_train else self._apply("detach", {"x": value})

    def _draw_use(self, op, trained_port):
        """Draws again while the port that is to be trained is given integers."""
        rng = self._rng
        shape = rng.choice(self._pool).shape if self._pool else lengths(rng, rng.randint(0, 3))
        for _ in range(100):
            wanted, parameters = GENERATORS[op["name"]].draw(rng, shape)
            assert set(wanted) == {port["name"] for port in op["inputs"]}, op["name"]
            if not torch.is_tensor(wanted.get(trained_port)):
                return wanted, parameters
        raise AssertionError(f"{op['name']}'s generator never gives {trained_port} floats")

    def _add_step(self, model, trained_port=None):
        """Returns its outputs, in FP64."""
        rng = self._rng
        op = self._ops[model.removesuffix("_grad")]
        generator = GENERATORS[op["name"]]
        wanted, parameters = self._draw_use(op, trained_port)
        inputs = {}
        for port in op["inputs"]:
            name, must_train = port["name"], port["name"] == trained_port
            if (
                port["optional"]
                and not must_train
                and name not in generator.needed
                and rng.random() < 0.4
            ):
                continue
            if name == "generator":
                inputs[name] = self._named(wanted[name])
                self.generators.append(inputs[name])
            elif torch.is_tensor(wanted[name]):
                inputs[name] = self._constant(wanted[name])
            else:
                may_train = name not in generator.refused or rng.random() < REFUSAL_RATE
                inputs[name] = self._operand(wanted[name], must_train, may_train)
        if model != op["name"] and not is_loss(op):
            y, *_ = self._outputs_of(op, inputs, parameters).values()
            inputs["grad_y"] = self._operand(Floats(tuple(y.shape)), trained_port == "grad_y")
            if y.dtype == torch.float32:
                self.rounds_to_fp32 = True
                inputs["grad_y"] = self._apply("cast", {"x": inputs["grad_y"]}, datatype="FP32")
        outputs = []
        for port, value in self._append(model, inputs, parameters).items():
            may_refuse = rng.random() < (0.3 if trained_port else REFUSAL_RATE)
            has_rule = op["name"] in TWICE_DIFFERENTIABLE
            is_stopped = port.startswith("grad_") and not has_rule and not may_refuse
            outputs.append(
                self._widened(self._apply("detach", {"x": value}) if is_stopped else value)
            )
        self._pool += outputs
        return outputs

    def _add_random_steps(self):
        for _ in range(self._rng.randint(0, 5)):
            models = models_of(self._ops[self._rng.choice(sorted(self._ops))])
            self._add_step(models[-1] if self._rng.random() < 0.15 else models[0])

    def _finish(self, focus):
        """The loss is one scalar as it stands, or a weighted sum of many values."""
        rng = self._rng
        scalars = [value for value in focus if value.tensor.numel() == 1]
        if scalars and rng.random() < 0.3:
            return rng.choice(scalars)
        loss = None
        for value in self._pool:
            if value in focus or rng.random() < 0.6:
                weights = self._constant(self._normal(value.shape))
                term = self._apply("mean", {"x": self._apply("mul", {"a": value, "b": weights})})
                loss = self._apply("add", {"a": loss, "b": term}) if loss else term
        return loss


class SecondOrderProgram(RandomProgram):
    """Its loss is made of the `gradients` of a random program's, by parameters and other values."""

    def _finish(self, focus):
        loss = super()._finish(focus)
        if not loss.tensor.requires_grad:
            return loss
        self.has_second_derivatives = True
        variables = [each for each in self.parameters + focus if each.tensor.requires_grad]
        gradients = torch.autograd.grad(
            loss.tensor.sum(),
            [each.tensor for each in variables],
            create_graph=True,
            allow_unused=True,
        )
        reached = [
            (variable, self._named(gradient))
            for variable, gradient in zip(variables, gradients, strict=True)
            if gradient is not None and gradient.any()
        ]
        if not reached:
            return loss
        self.steps.append(
            {
                "op": "gradients",
                "inputs": {"loss": loss.name}
                | {f"x{i}": x.name for i, (x, _) in enumerate(reached)},
                "outputs": {f"y{i}": y.name for i, (_, y) in enumerate(reached)},
            }
        )
        self._pool = [self._widened(y) for _, y in reached] + [self._widened(loss)]
        return super()._finish(self._pool)
