"""adam_step, by one step of torch.optim.Adam from a given state."""

import math

import torch

from .case import EVERY_TYPE, Case, Reference, as_leaf, expected


def adam_step(params, grad, m, v, lr=0.001, beta1=0.9, beta2=0.999, eps=1e-8, t=0):
    trained = as_leaf(params)
    trained.grad = grad
    optimizer = torch.optim.Adam([trained], lr, (beta1, beta2), eps)
    state = {"step": torch.tensor(float(t)), "exp_avg": m.clone(), "exp_avg_sq": v.clone()}
    optimizer.state[trained] = state
    optimizer.step()
    m_scale = beta1 * m.abs() + (1 - beta1) * grad.abs()
    root = (state["exp_avg_sq"] / (1 - beta2 ** (t + 1))).sqrt()
    move_scale = lr * m_scale / (1 - beta1 ** (t + 1)) / (root + eps)
    return {
        "new_params": expected(trained, params.abs() + move_scale),
        "new_m": expected(state["exp_avg"], m_scale),
        "new_v": expected(state["exp_avg_sq"]),
    }


def adam_cases(draw):
    def state(*shape):
        inputs = {name: draw.magnitudes(*shape) for name in ("params", "grad", "m")}
        return inputs | {"v": draw.uniform(*shape)}

    for parameters in [{}, {"lr": 0.5, "beta1": 0.5, "beta2": 0.75, "eps": 0.01, "t": 3}]:
        yield Case("random", state(draw.count), parameters, tiles=True)
    for shape in [(), (0,), (2, 3)]:
        yield Case("shapes", state(*shape), {"t": 100000}, EVERY_TYPE)
    inputs = state(4)
    for index, tensor in enumerate(inputs.values()):
        tensor[index] = math.nan
    yield Case("NaN", inputs, {}, EVERY_TYPE)


REFERENCES = {"adam_step": Reference(adam_step, adam_cases)}
