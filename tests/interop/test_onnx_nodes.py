"""ONNX's own node tests. Each either passes or is refused when it is loaded."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
import onnx_calls
import pytest
from harness import RefusedError
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

LEAST_PASSED = 900
SETS_A_SHAPE = re.compile(r'depends on the data of "([^"]+)"')
# ONNX's own runner allows BF16 this much. FP16 needs it since fused steps round less often.
TWO_LAST_PLACES = {"bfloat16": 2**-6, "float16": 2**-9}
# These take the logarithm of a sum that has been rounded to 1, and expect what was lost. They are
# held to what ONNX's reference makes of their nodes.
UNREACHABLE = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?$")

# Before ONNX 1.24 these expected other results, for which ONNX Runtime fails them too.
CORRECTED = re.compile(r"test_resize_downsample_scales_(linear|cubic)_align_corners$")
IS_OLDER = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made = load_model_tests(kind="node")
    return [case for case in made if not (IS_OLDER and CORRECTED.match(case.name))]


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def assert_close(actual, expected, case):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    rtol = max(case.rtol, TWO_LAST_PLACES.get(expected.dtype.name, 0))
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, case.atol)


def refusal_of(daemon, model):
    """Loads it. Returns why it is not supported, or None."""
    try:
        onnx_calls.load(daemon, "node", model)
    except RefusedError as error:
        assert (error.status, error.code) == (400, "unsupported"), error
        return str(error)
    return None


def inputs_of(case, data_set):
    names = [port.name for port in case.model.graph.input]
    return dict(zip(names, data_set[0], strict=False))


def check_results(daemon, case, data_sets, constants=()):
    try:
        for data_set in data_sets:
            given = inputs_of(case, data_set).items()
            feeds = {name: as_array(value) for name, value in given if name not in constants}
            outputs = onnx_calls.infer(daemon, "node", feeds)
            for port, expected in zip(case.model.graph.output, data_set[1], strict=True):
                assert_close(outputs[port.name], as_array(expected), case)
    finally:
        onnx_calls.delete(daemon, "node")


def run_case(daemon, case):
    """An input that sets a shape is refused, so such a case is run again with it as a constant."""
    refusal = refusal_of(daemon, case.model)
    if not refusal and UNREACHABLE.match(case.name):
        given = case.data_sets[0]
        results = ReferenceEvaluator(case.model).run(None, inputs_of(case, given))
        assert not np.allclose(results[0], given[1][0], case.rtol, case.atol)
        check_results(daemon, case, [(given[0], results)])
        return "as the reference"
    if not refusal:
        check_results(daemon, case, case.data_sets)
        return "passed"
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs = inputs_of(case, case.data_sets[0])
    constants = set()
    while refusal:
        names = set(SETS_A_SHAPE.findall(refusal))
        if not names or not all(
            isinstance(inputs[each], np.ndarray | np.generic) for each in names
        ):
            return "refused"
        for name in names:
            model.graph.initializer.append(numpy_helper.from_array(as_array(inputs[name]), name))
        constants |= names
        refusal = refusal_of(daemon, model)
    check_results(daemon, case, case.data_sets[:1], constants)
    return "passed with constants"


def test_each_passes_or_is_refused(daemon, cases):
    counts = Counter()
    wrong = []
    for case in cases:
        try:
            counts[run_case(daemon, case)] += 1
        except (AssertionError, RefusedError) as error:
            wrong.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    print(f"of {len(cases)}: {dict(counts)}")
    assert not wrong, "\n".join(wrong)
    assert counts["passed"] >= LEAST_PASSED
    assert counts["passed with constants"] >= 200
