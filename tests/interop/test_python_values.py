"""A program's values beside NumPy's arrays, on the same expressions."""

import linecache
import math
import re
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


@pytest.mark.parametrize("declared", [-1, 2**17])
def test_a_count_is_not_rounded_to_a_half_type(td, declared):
    p = td.program()
    x = p.input("x", "f2", (declared,))
    masked = x.sum() / (x > 0).sum()
    p.output(mean=x.sum() / x.shape[0], masked=masked, slope=p.gradients(masked, x)[0])
    assert list(p.run(np.full(2**17, 0.25, "f2"))) == [0.25, 0.25, 2**-17]


def test_the_method_where_is_pytorchs(td):
    p = td.program()
    x = p.input("x")
    p.output(y=x.where(x > 0, 7))
    assert p.run([-2.0, 3.0]).tolist() == [7, 3]


@pytest.mark.parametrize("length", [4, 4096])
@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_a_root_is_pytorchs_whether_or_not_it_is_fused(td, length, exponent):
    x = np.resize(np.array([-0.0, -np.inf, 0, 4], "f4"), length)
    p = td.program()
    p.output(y=1 / p.input("x") ** exponent)
    np.testing.assert_array_equal(p.run(x), 1 / torch.from_numpy(x) ** exponent)


def test_integers_are_not_differentiated(td):
    p = td.program()
    x, n = p.input("x", "f4", (3,)), p.input("n", "i8", (3,))
    for mistake in (
        lambda: p.gradients((x * n).sum(), n),
        lambda: p.gradients(n.sum(), x),
        lambda: p.minimize((x > 0).sum(), "any"),
    ):
        with pytest.raises(tensord.TensordError, match="INT64, and must be of a float type"):
            mistake()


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
        (lambda x: x.program.minimize(x, "any"), tensord.TensordError, "must be a scalar"),
        (lambda x: x[x, 1:], tensord.TensordError, "of an integer type"),
        (lambda x: x[2, 1:], IndexError, "out of range"),
        (lambda x: x[[0, -3]], IndexError, "out of range"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[[0], [1]], IndexError, "gather"),
        (lambda x: x[[True, False]], IndexError, "where"),
        (lambda x: x[x > 0], IndexError, "where"),
        (lambda x: (x > 0).where(x, 0), TypeError, "needs BOOL"),
        (lambda x: x.std(1, False), TypeError, "positional"),
        (lambda x: x.program.concat([x, x], 1), TypeError, "dim="),
        (lambda x: x.program.stack([x, x], 1), TypeError, "dim="),
        (lambda x: x.program.minimize("any", x), TypeError, "a loss and then one optimizer"),
        (lambda x: x + 1e39, tensord.TensordError, "does not fit FP32"),
        (lambda x: x[None].transpose(1, 2), ValueError, "swapaxes"),
        (lambda x: x[::-1], ValueError, "positive"),
        (lambda x: x & x, TypeError, "take BOOL"),
        (lambda x: x.sum(axis=0, dim=1), TypeError, "twice"),
        (lambda x: x.gather(1, x), TypeError, "constant for 'dim'.* x, index, dim, in that order"),
        (lambda x: x.relu(1), TypeError, "too many arguments"),
        (lambda x: x.transpose(0, 1), ValueError, "swapaxes"),
        (lambda x: x.flatten(2), IndexError, "out of range"),
        (lambda x: x @ tensord.Tensor(None, "w").T, AttributeError, r"p\.value"),
        (lambda x: x.summ(), AttributeError, "no op 'summ'$"),
        (lambda x: x.view(-1), AttributeError, "no op 'view': use reshape"),
        (lambda x: x.float(), AttributeError, r"use x\.astype"),
        (lambda x: x.program.cat([x, x]), AttributeError, "use concat"),
        (lambda x: x.max(0.0), TypeError, "use maximum"),
        (lambda x: x.max(x), TypeError, "use maximum"),
        (lambda x: x.min(np.array(1.0)), TypeError, "use minimum"),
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


def test_a_programs_functions_take_what_a_values_methods_do(td):
    p = td.program()
    x = p.input("x", "f4", X.shape)
    joined = p.concat([p.sum(x, 1), p.sum(x, axis=1)], axis=1)
    p.output(y=p.cast(p.stack(joined, x.flatten(1)[:, :8], axis=-1), dtype="f8"))
    wanted = np.stack([np.hstack([X.sum(1)] * 2), X.reshape(2, -1)[:, :8]], -1).astype("f8")
    np.testing.assert_allclose(p.run(X), wanted, rtol=1e-5, strict=True)


def with_lengths(x):
    n = x.shape[0]
    rows = x.reshape(n, -1, 2).reshape(n, 12).sum(1) / n + x[n - 1].clip(None, n).sum() * n
    return rows + n * rows - 1.0 / n + 0.5 * n + (n - 1) * n**2 + -n + n**0.5 + math.prod(x.shape)


def test_a_free_length_in_a_formula_is_each_runs(td):
    p = td.program()
    x = p.input("x", "f4", (-1, 3, 4))
    assert x.flatten(1).shape == (-1, 12)
    p.output(y=with_lengths(x), slope=p.gradients(x.sum() / x.shape[0], x))
    for call in p.run, p.save("lengths"):
        for rows in X, np.vstack([X, X, X[:1]]):
            y, slope = call(rows)
            np.testing.assert_allclose(y, with_lengths(rows), rtol=1e-5)
            np.testing.assert_allclose(slope, 1 / len(rows))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, n: x[:n],
        lambda x, n: range(n),
        lambda x, n: x[: n // 2],
        lambda x, n: x / float(n),
        lambda x, n: x.program.arange(n),
        lambda x, n: x.scale(n),
        lambda x, n: x.reshape(n, -1),
    ],
)
def test_elsewhere_a_free_length_is_not_taken_for_minus_one(td, use):
    x = td.program().input("x", "f4", (-1, -1))
    with pytest.raises(TypeError, match="dimension 0 of x is free"):
        use(x, x.shape[0])


def test_an_error_of_the_run_says_where_its_steps_were_written(td):
    p = td.program()
    x = p.input("x", "f4", (2,))
    kinked = x.relu()
    slope = p.gradients((kinked * x).sum(), x)
    p.output(y=p.gradients(slope.sum(), x))
    for attempt in lambda: p.run([1, 2]), lambda: p.save("kinked"):
        with pytest.raises(tensord.TensordError, match="no second derivative") as caught:
            attempt()
        places = [re.search(r'"(.*)", line (\d+)', note) for note in caught.value.__notes__]
        lines = [linecache.getline(place[1], int(place[2])).strip() for place in places]
        assert lines == ["p.output(y=p.gradients(slope.sum(), x))", "kinked = x.relu()"]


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


@pytest.mark.parametrize(("shape", "dim"), [((20001,), 0), ((3, 9001), 1), ((5003, 3), 0)])
def test_topk_is_a_stable_sort_of_lines_that_span_many_tasks(td, shape, dim):
    x = np.random.default_rng(0).integers(0, 3000, shape).astype("f4")
    order = np.argsort(-x, dim, kind="stable")
    for k in 1, 17, shape[dim] // 3, shape[dim]:
        np.testing.assert_array_equal(td.topk(x, k=k, dim=dim).indices, order.take(range(k), dim))
