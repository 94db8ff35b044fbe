"""The random ops' distributions. The seed is fixed, so no test fails by chance."""

import math

import numpy as np
import pytest

COUNT = 100_000
# The Kolmogorov-Smirnov distance that a true sample exceeds once in a thousand.
LARGEST_DISTANCE = 1.95 / math.sqrt(COUNT)


@pytest.fixture
def generator(td):
    return td.generator(seed=7)


def distance_from_uniform(shares):
    return np.abs(np.sort(shares) - (np.arange(COUNT) + 0.5) / COUNT).max()


def check_frequencies(classes, chances):
    chances = np.asarray(chances)
    frequencies = np.bincount(classes, minlength=len(chances)) / COUNT
    assert (np.abs(frequencies - chances) <= 4 * np.sqrt(chances * (1 - chances) / COUNT)).all()


def test_uniform_and_normal(td, generator):
    uniform = td.uniform(generator, shape=[COUNT], low=-1, high=3)
    normal = td.normal(generator=generator, shape=[COUNT], mean=5, std=2)
    assert distance_from_uniform((uniform + 1) / 4) < LARGEST_DISTANCE
    shares = [(1 + math.erf((each - 5) / 2 / math.sqrt(2))) / 2 for each in normal.tolist()]
    assert distance_from_uniform(shares) < LARGEST_DISTANCE
    for first, second in (uniform, normal), (normal[1:], normal[:-1]):
        assert abs(np.corrcoef(first, second)[0, 1]) < 4 / math.sqrt(COUNT)


def test_a_half_type_never_reaches_the_bound(td, generator):
    assert td.uniform(generator, shape=[COUNT], datatype="f2").max() < 1


def test_classes(td, generator):
    check_frequencies(td.randint(generator, shape=[COUNT], low=-2, high=3) + 2, [0.2] * 5)
    logits = np.tile(np.array([0, math.log(3), -math.inf, math.log(6)], "f4"), (COUNT, 1))
    check_frequencies(td.categorical(logits, generator), [0.1, 0.3, 0, 0.6])


def test_dropout_passes_a_gradient_through_what_it_kept(td, generator):
    p = td.program()
    x = p.input("x", "f4", (-1,))
    y = x.dropout(generator, p=0.75)
    p.output(y=y, slope=p.gradients(y.sum(), x))
    first, second = (call(np.ones(COUNT, "f4")) for call in (p.run, p.save("dropping")))
    for y, slope in first, second:
        check_frequencies(y.astype(int), [0.75, 0, 0, 0, 0.25])
        assert (slope == y).all()
    assert (first.y != second.y).any()
    assert generator.numpy().tolist() == [7, 2]
