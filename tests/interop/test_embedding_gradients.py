"""Gradients of large tables at few indices, which are summed apart from the table."""

import numpy as np
import pytest
from harness import Daemon

import tensord

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("count", [0, 1, 300, 999, 1000, 9001])
@pytest.mark.parametrize(("shape", "dim"), [((1000,), 0), ((1000, 33), 0), ((3, 1000, 5), 1)])
def test_each_slice_is_its_terms_summed_in_order_and_rounded_once(td, shape, dim, count, dtype):
    index = (RANDOM.zipf(1.3, count) * 997 % 1000).astype("i4")
    table = np.zeros(shape, dtype)
    upstream = RANDOM.normal(size=table.take(index, dim).shape).astype(dtype)
    wanted = np.zeros(shape)
    np.add.at(wanted.swapaxes(0, dim), index, upstream.swapaxes(0, dim))
    result = td.index_select_grad(table, index, upstream, dim=dim)
    np.testing.assert_array_equal(result, wanted.astype(dtype), strict=True)


def test_nan_and_padding_stay_in_their_rows(td):
    upstream = np.array([[np.nan, 1], [2, np.inf], [3, 4], [1, -1]], "f4")
    result = td.embedding_grad([5, 0, 7, 5], np.zeros((9, 2), "f4"), upstream, padding_idx=7)
    wanted = np.zeros((9, 2))
    wanted[[5, 0]] = [np.nan, 0], [2, np.inf]
    np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("bad", [-1, 9, 2**40])
def test_the_first_bad_index_is_named(td, bad):
    with pytest.raises(tensord.TensordError, match=r"element 2 .*out of range"):
        td.embedding_grad([1, 1, bad, bad], np.zeros((9, 2), "f4"), np.ones((4, 2), "f4"))


def test_a_step_needs_room_for_the_table_and_its_gradient_alone():
    with Daemon("--memory-limit", "160M") as daemon, tensord.connect(daemon.url) as td:
        table = td.full("table", (1 << 18, 64))
        p = td.program()
        p.minimize(p.embedding([7, 3, 7], table).sum(), td.sgd("sgd", table, lr=1))
        p.run()
        assert td.embedding([3, 7, 8], table)[:, 0].tolist() == [-1, -2, 0]
