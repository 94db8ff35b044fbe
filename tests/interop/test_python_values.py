"""A program's values beside NumPy's arrays, on the same expressions."""

import traceback

import numpy as np
import pytest
import torch

import tensord

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 3, 4)).astype("f4")
Y = RANDOM.normal(size=(4,)).astype("f4")
N = np.array([2, 0, 1])

EXPRESSIONS = {
    "arithmetic": lambda x, y, n: (1 - x) * y / 3 + 2 / (abs(y) + 1) - -(x**2) + 2**y + (+x) ** 3,
    "numpy's scalars": lambda x, y, n: x / np.float32(2) + np.float32(3) * y,
    "arrays": lambda x, y, n: Y - x * X,
    "integers": lambda x, y, n: (n + 1) * 1001 - n**2,
    "flags": lambda x, y, n: ((x > 0) & ~(y <= 0.2)) | (x == y) | ((x > 0.5) != (x >= 1)),
    "masks": lambda x, y, n: (x > 0) * y,
    "products": lambda x, y, n: (x @ y) @ (X[0] @ x[1].T),
    "standardized": lambda x, y, n: (x - x.mean()) / x.std(ddof=0),
    "reductions": lambda x, y, n: (
        x.sum(axis=(0, 2)) + x.max(1, keepdims=True).min() + x.var(-1, ddof=1)[0]
    ),
    "positions": lambda x, y, n: x.argmax() + x.argmin(axis=1) + n.cumsum().sum(),
    "layout": lambda x, y, n: (
        x.transpose(2, 0, 1).reshape(4, -1).T.flatten().clip(-1, 1).astype("f8")
    ),
    "slices": lambda x, y, n: x[1, ::2, -3:] + x[-1, -1, None, 1:][:, : 10**30],
    "ellipsis": lambda x, y, n: x[None, ..., 1, None, :-1] + x[..., -2][0, 0],
    "index arrays": lambda x, y, n: x[:, n] + x[..., [[3], [0]]][1, 0, 1] * x[:, n[1], None],
    "no elements": lambda x, y, n: x[:, 2:1].sum(1),
}
DECLARATIONS = {
    "declared": lambda array: {"dtype": array.dtype, "shape": array.shape},
    "free": lambda array: {"dtype": array.dtype, "shape": [-1] * array.ndim},
    "untyped": lambda array: {"shape": array.shape},
    "undeclared": lambda _: {},
}


@pytest.mark.parametrize("declaration", DECLARATIONS)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_gives_what_numpy_does(td, expression, declaration):
    arrays = {"x": X, "y": Y, "n": N}
    p = td.program()
    values = [p.input(name, **DECLARATIONS[declaration](each)) for name, each in arrays.items()]
    result = EXPRESSIONS[expression](*values)
    wanted = EXPRESSIONS[expression](*arrays.values())
    if declaration == "declared":
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
    p.output(result=result, **{f"{each.name}_again": each for each in values})
    np.testing.assert_allclose(p.run(**arrays).result, wanted, rtol=1e-5, atol=1e-5, strict=True)


def test_a_float_beside_integers_gives_fp32(td):
    p = td.program()
    n = p.input("n", "i8", (3,))
    p.output(a=n * 2.0, b=n + 0.5, c=n / 2, d=(n > 0) * 0.1, e=(n > 0).mean(), f=p.arange(3.0))
    for result, wanted in zip(
        p.run(N), [N * 2, N + 0.5, N / 2, (N > 0) / 10, 2 / 3, [0, 1, 2]], strict=True
    ):
        assert result.dtype == "f4"
        np.testing.assert_allclose(result, wanted, rtol=1e-6)


def test_a_factor_is_not_rounded_to_a_half_type(td):
    p = td.program()
    p.output(y=p.input("x") * 100000)
    assert p.run(np.array([2**-10], "f2")) == np.float16(100000 * 2**-10)


def test_shapes_follow_from_declarations_and_tensors(td):
    w = td.full("shaped.w", (5, 4), 1)
    p = td.program()
    x = p.input("x", "f4", (-1, 3, 4))
    hidden = p.linear(x, w).relu()
    assert (hidden.shape, hidden.ndim, hidden.mT.shape) == ((-1, 3, 5), 3, (-1, 5, 3))
    assert hidden.reshape(hidden.shape[0], 15).softmax(-1).topk(2).indices.shape == (-1, 2)
    assert [row.shape for row in p.value(w)] == [(4,)] * 5
    assert p.stack([hidden] * 7, dim=-1).shape == (-1, 3, 5, 7)
    for unknown in p.input("other").relu(), p.relu("not.made.yet"):
        with pytest.raises(TypeError, match="not known"):
            _ = unknown.shape


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (
            lambda x: x + x.T,
            tensord.TensordError,
            r'^add: input "b" has shape \[3,2\], and "a" has \[2,3\]',
        ),
        (lambda x: x @ x, tensord.TensordError, "^matmul: .* as many columns"),
        (lambda x: x.sum(2), tensord.TensordError, '^sum: parameter "dim" is 2'),
        (lambda x: x.reshape(4, -1), tensord.TensordError, "6 elements"),
        (lambda x: x + np.ones(3), tensord.TensordError, "must have one type"),
        (lambda x: x.softmax(axes=1), tensord.TensordError, 'unknown parameter "axes"'),
        (lambda x: x.program.gradients(x, x), tensord.TensordError, "must be a scalar"),
        (lambda x: x[x, 1:], tensord.TensordError, "of an integer type"),
        (lambda x: x[2, 1:], IndexError, "out of range"),
        (lambda x: x[[0, -3]], IndexError, "out of range"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[[0], [1]], IndexError, "gather"),
        (lambda x: x[[True, False]], IndexError, "where"),
        (lambda x: x[::-1], ValueError, "positive"),
        (lambda x: x & x, TypeError, "take BOOL"),
        (lambda x: x.sum(axis=0, dim=1), TypeError, "twice"),
        (lambda x: x.summ(), AttributeError, "no op"),
        (np.asarray, TypeError, "not computed"),
    ],
)
def test_a_mistake_raises_where_it_is_made_and_leaves_the_program_whole(
    td, mistake, error, message
):
    p = td.program()
    x = p.input("x", "f4", (2, 3))
    with pytest.raises(error, match=message) as caught:
        mistake(x)
    assert traceback.extract_tb(caught.tb)[0].line == "mistake(x)"
    p.output(total=x.sum())
    assert p.run(np.ones((2, 3), "f4")) == 6


@pytest.mark.parametrize("position", [2, -3])
def test_an_index_past_a_free_length_fails_the_run(td, position):
    p = td.program()
    p.output(y=p.input("x")[position])
    assert p.run([1, 2, 3]) == [1, 2, 3][position]
    with pytest.raises(tensord.TensordError, match="out of range"):
        p.run([1, 2])


def test_a_fisher_vector_product_is_pytorchs(td):
    weights = [RANDOM.normal(size=shape) for shape in [(4, 5), (5, 3)]]
    directions = [RANDOM.normal(size=each.shape) for each in weights]
    states = RANDOM.normal(size=(6, 4))

    def product(first, second, states, directions, gradients):
        logs = ((states @ first).tanh() @ second).log_softmax(-1)
        kl = (logs.detach().exp() * (logs.detach() - logs)).sum(-1).mean()
        slopes = gradients(kl, [first, second])
        return gradients(
            sum((a * b).sum() for a, b in zip(slopes, directions, strict=True)), [first, second]
        )

    wanted = product(
        *(torch.tensor(each, requires_grad=True) for each in weights),
        torch.tensor(states),
        [torch.tensor(each) for each in directions],
        lambda loss, variables: torch.autograd.grad(loss, variables, create_graph=True),
    )
    p = td.program()
    tensors = [td.put(f"fisher.{i}", each) for i, each in enumerate(weights)]
    first, second = product(*tensors, p.input("states", "f8", (-1, 4)), directions, p.gradients)
    p.output(first=first, second=second)
    for call in p.run, p.save("fisher"):
        for result, right in zip(call(states), wanted, strict=True):
            np.testing.assert_allclose(result, right.detach(), rtol=1e-9, atol=1e-12)
