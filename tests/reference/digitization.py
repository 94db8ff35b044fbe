"""digitize, histogram and quantile_boundaries, by NumPy."""

import math
import warnings

import numpy as np
import torch

from .case import EVERY_TYPE, EXTREMES, WIDE_RANGE, Case, Reference, expected, values

INTEGER_TYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def bins_of(x, boundaries=None, side="left", num_bins=128, low=0, high=100, index_type=None):
    if boundaries is None:
        boundaries = np.linspace(low, high, num_bins).astype(np.float32)
    edges = np.asarray(boundaries).astype(np.float64)
    if edges.ndim == 2:
        columns = [bins_of(x[..., i], row, side)[0] for i, row in enumerate(edges)]
        return torch.stack(columns, -1), edges.shape[1] + 1
    return torch.tensor(np.searchsorted(edges, x.double().numpy(), side)), len(edges) + 1


def digitize(**given):
    return {"y": expected(bins_of(**given)[0])}


def histogram(**given):
    bins, count = bins_of(**given)
    if "boundaries" in given and given["boundaries"].dim() == 2:
        columns = bins.reshape(-1, bins.shape[-1]).T
        return {
            "counts": expected(torch.stack([each.bincount(minlength=count) for each in columns]))
        }
    return {"counts": expected(torch.bincount(bins.flatten(), minlength=count))}


def binning_cases(draw):
    yield Case("default", {"x": draw.uniform(draw.count, low=-5, high=105)})
    for side in ({}, {"side": "right"}):
        even = side | {"num_bins": 9, "low": -2, "high": 2}
        yield Case("even", {"x": (4 * draw.normal(2, draw.count)).round() / 4}, even, EVERY_TYPE)
        boundaries = draw.magnitudes(draw.count // 2).sort().values
        x = torch.cat([boundaries, draw.magnitudes(draw.count)])
        yield Case("uneven", {"x": x, "boundaries": boundaries}, side)
        for types, numbers in EXTREMES.items():
            edges = values(sorted(number for number in numbers if not math.isnan(number)))
            yield Case("extremes", {"x": values(numbers), "boundaries": edges}, side, types)
        for dtype in INTEGER_TYPES:
            inputs = {
                "x": draw.integers(9, below=5).to(dtype),
                "boundaries": values([0.5, 2, 2, 3]),
            }
            yield Case("integers", inputs, side, EVERY_TYPE)
    for x, boundaries in [([], [1]), ([1, math.nan], []), (2, [1, 3])]:
        yield Case("shapes", {"x": values(x), "boundaries": values(boundaries)}, {}, EVERY_TYPE)
    for side in ({}, {"side": "right"}):
        x = torch.cat(
            [(2 * draw.normal(draw.count, 3)).round(), values([[math.nan, math.inf, -math.inf]])]
        )
        boundaries = values([[-1, 0, 0, 2], [1, 2, 3, math.inf], [-math.inf, -2, -0.5, 0]])
        yield Case("columns", {"x": x, "boundaries": boundaries}, side, EVERY_TYPE)
    for rows, count in [(0, 1), (2, 0)]:
        inputs = {"x": draw.integers(rows, 2, below=5), "boundaries": draw.normal(2, count)}
        yield Case("empty columns", inputs, {}, EVERY_TYPE)


def digitize_cases(draw):
    yield from binning_cases(draw)
    for index_type in ("INT32", "INT16", "UINT8"):
        x = draw.uniform(draw.count, high=110)
        yield Case("index types", {"x": x}, {"index_type": index_type}, EVERY_TYPE)


def quantile_boundaries(x, count=128, dim=None):
    if dim is not None:
        lines = x.movedim(dim, -1)
        each = [quantile_boundaries(line, count)["boundaries"] for line in lines.flatten(0, -2)]
        value, scale = (
            torch.stack(parts).reshape(*lines.shape[:-1], count)
            for parts in zip(*((one.value, one.scale) for one in each), strict=True)
        )
        return {"boundaries": expected(value, scale)}
    shares = np.arange(1, count + 1) / (count + 1)
    # The NaN changes no quantile, and keeps NumPy from giving a scalar for an empty x.
    numbers = np.append(x.double().numpy(), math.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        linear, lower, higher = (
            values(np.nanquantile(numbers, shares, method=method)).reshape(count)
            for method in ("linear", "lower", "higher")
        )
    # NumPy gives NaN on or beside an infinity.
    linear = torch.where(linear.isnan(), lower / 2 + higher / 2, linear)
    return {"boundaries": expected(linear, torch.maximum(lower.abs(), higher.abs()))}


def quantile_cases(draw):
    yield Case("default", {"x": draw.magnitudes(draw.count)}, {}, EVERY_TYPE)
    for count in (0, 1, 7):
        x = draw.magnitudes(2, draw.count)
        yield Case("with NaN", {"x": x.masked_fill(x > 5, math.nan)}, {"count": count})
    for dtype in INTEGER_TYPES:
        x = (draw.integers(draw.count, below=100) - 50).to(dtype)
        yield Case("integers", {"x": x}, {"count": 6}, ("FP64",))
    for types, numbers in EXTREMES.items():
        yield Case("extremes", {"x": values(numbers)}, {"count": 30}, types)
    for x in ([], [math.nan], 3, [2, 2, 2], [-3e38, 3e38], [-math.inf, -math.inf, 1, 2, math.inf]):
        yield Case("few", {"x": values(x)}, {"count": 7}, WIDE_RANGE)
    for dim in (0, 1, -1):
        x = draw.magnitudes(2, math.isqrt(draw.count), 3)
        yield Case(
            "columns", {"x": x.masked_fill(x > 5, math.nan)}, {"count": 3, "dim": dim}, EVERY_TYPE
        )
    yield Case("empty columns", {"x": draw.normal(0, 2)}, {"count": 3, "dim": 0}, EVERY_TYPE)


REFERENCES = {
    "digitize": Reference(digitize, digitize_cases),
    "histogram": Reference(histogram, binning_cases),
    "quantile_boundaries": Reference(quantile_boundaries, quantile_cases),
}
