"""`linear` and its gradients, at sizes on both sides of where a GPU changes kernels."""

import numpy as np
import pytest

SIZES = [
    (1, 1, 1),
    (17, 33, 15),
    (256, 64, 128),
    (256, 128, 10),
    (255, 257, 19),
    (512, 512, 3),
    (513, 5, 40),
    (3, 513, 40),
    (16, 7, 4096),
    (16, 7, 4097),
    (300, 300, 300),
]


@pytest.mark.parametrize(("rows", "inputs", "outputs"), SIZES)
def test_products_of_small_integers_are_exact(td, rows, inputs, outputs):
    rng = np.random.default_rng(rows)
    x, weight, bias, grad_y = (
        rng.integers(-9, 10, shape).astype(np.float32)
        for shape in [(rows, inputs), (outputs, inputs), (outputs,), (rows, outputs)]
    )
    np.testing.assert_array_equal(td.linear(x, weight, bias), x @ weight.T + bias)
    gradients = td.linear_grad(x=x, weight=weight, bias=bias, grad_y=grad_y)
    np.testing.assert_array_equal(gradients.grad_x, grad_y @ weight)
    np.testing.assert_array_equal(gradients.grad_weight, grad_y.T @ x)
    np.testing.assert_array_equal(gradients.grad_bias, grad_y.sum(0))
