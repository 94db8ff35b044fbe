"""A call of each core op, as (model, inputs, parameters, outputs), with NumPy's answers."""

import numpy as np

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, dtype=np.float32)


def distributions(*shape):
    weights = np.exp(normal(*shape))
    return weights / weights.sum(axis=1, keepdims=True)


def trpo_loss():
    log_probs, old_log_probs, advantages = normal(3, 33)
    old, new = distributions(33, 18), distributions(33, 18)
    surrogate = np.mean(-np.exp(log_probs - old_log_probs) * advantages, dtype=np.float64)
    kl = np.sum(old * np.log(old / new), dtype=np.float64) / 33
    inputs = {
        "log_probs": log_probs,
        "old_log_probs": old_log_probs,
        "advantages": advantages,
        "old_probs": old,
        "new_probs": new,
    }
    outputs = {"loss": surrogate + 0.5 * kl, "surrogate": surrogate, "kl": kl}
    return "trpo_loss", inputs, {"max_kl": 0.5}, outputs


def squared_hinge_loss():
    y_pred, y_true = normal(1001), np.sign(normal(1001))
    loss = np.sum(np.maximum(0, 1 - y_true * y_pred) ** 2, dtype=np.float64)
    inputs = {"y_pred": y_pred, "y_true": y_true}
    return "squared_hinge_loss", inputs, {"reduction": "sum"}, {"loss": loss}


def soft_exponential():
    x, alpha = normal(4, 3, 5), np.float32([0.1, 0.5, 1])
    wide = alpha[:, None].astype(np.float64)
    return "soft_exponential", {"x": x, "alpha": alpha}, {}, {"y": np.expm1(wide * x) / wide + wide}


def digitize():
    x, boundaries = normal(7, 9), np.sort(normal(20))
    x[0, :3] = np.nan, np.inf, boundaries[4]
    inputs = {"x": x, "boundaries": boundaries}
    return "digitize", inputs, {"side": "right"}, {"y": np.digitize(x, boundaries)}


def adam_step():
    params, grad, m, v = normal(4, 100).astype(np.float64)
    new_m, new_v = 0.9 * m + 0.1 * grad, 0.999 * abs(v) + 0.001 * grad**2
    change = new_m / (1 - 0.9**4) / (np.sqrt(new_v / (1 - 0.999**4)) + 1e-8)
    inputs = {"params": params, "grad": grad, "m": m, "v": abs(v)}
    inputs = {name: array.astype(np.float32) for name, array in inputs.items()}
    outputs = {"new_params": params - 0.01 * change, "new_m": new_m, "new_v": new_v}
    return "adam_step", inputs, {"lr": 0.01, "t": 3}, outputs


CALLS = [trpo_loss(), squared_hinge_loss(), soft_exponential(), digitize(), adam_step()]
NAMES = [call[0] for call in CALLS]


def assert_close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
