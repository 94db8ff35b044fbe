"""ONNX's own node tests. Each either passes or is refused when it is loaded.

Those of a single op also check its gradients.
"""

import copy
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

import tensord

LEAST_PASSED = 900
LEAST_DIFFERENTIATED = 95
# So many of the first inputs have gradients. The rest are running statistics and class weights.
VARIABLES = {"BatchNormalization": 3, "NegativeLogLikelihoodLoss": 1, "SoftmaxCrossEntropyLoss": 1}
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


def load_with_constants(daemon, case):
    """Inputs that set a shape become initializers. Returns the model and their names, or None."""
    model = copy.deepcopy(case.model)
    inputs = inputs_of(case, case.data_sets[0])
    constants = set()
    while refusal := refusal_of(daemon, model):
        names = set(SETS_A_SHAPE.findall(refusal))
        if not names or not all(
            isinstance(inputs[each], np.ndarray | np.generic) for each in names
        ):
            return None
        for name in names:
            model.graph.initializer.append(numpy_helper.from_array(as_array(inputs[name]), name))
        constants |= names
    return model, constants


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
    loaded = load_with_constants(daemon, case)
    if not loaded:
        return "refused"
    check_results(daemon, case, case.data_sets[:1], loaded[1])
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


def in_doubles(model, constants):
    wide = copy.deepcopy(model)
    for port in wide.graph.input:
        kind = port.type.tensor_type
        if kind.elem_type == onnx.TensorProto.FLOAT and port.name not in constants:
            kind.elem_type = onnx.TensorProto.DOUBLE
    for port in wide.graph.output:
        port.ClearField("type")
    return wide


def without_kinks(array, random):
    """Many cases have ties, infinities, or points at which there is no slope."""
    finite = np.nan_to_num(array, nan=1, posinf=3, neginf=-3).clip(-20, 20)
    return np.asarray(finite + random.uniform(0.01, 0.2, array.shape), array.dtype)


def gradients_of(td, name, variables, feeds, upstream):
    """Of the sum of the outputs times `upstream`."""
    model, p = td.model(name), td.program()
    outputs = p.model(model, *map(p.input, model.inputs))
    named = outputs.named if len(model.outputs) > 1 else {model.outputs[0]: outputs}
    terms = [named[key].astype("f8") * p.input(f"{key} upstream") for key in upstream]
    # With these, one that the outputs do not depend on has a gradient too.
    terms += [p.input(key).astype("f8") * 0 for key in variables]
    gradients = p.gradients(sum(each.sum() for each in terms), [p.input(key) for key in variables])
    p.output(**{f"by {key}": each for key, each in zip(variables, gradients, strict=True)})
    results = p.run(**feeds, **{f"{key} upstream": array for key, array in upstream.items()})
    return list(results) if len(variables) > 1 else [results]


def check_gradients(daemon, td, case):
    """Holds FP64 to central differences, and FP32 to FP64. Returns whether any is not zero."""
    (node,), random = case.model.graph.node, np.random.default_rng(0)
    if not (loaded := load_with_constants(daemon, case)):
        return False
    given = inputs_of(case, case.data_sets[0]).items()
    feeds = {name: as_array(value) for name, value in given if name not in loaded[1]}
    floats = [name for name, array in feeds.items() if array.dtype in ("f4", "f8")]
    variables = [name for name in floats if name in node.input[: VARIABLES.get(node.op_type)]]
    feeds |= {name: without_kinks(feeds[name], random) for name in variables}
    doubles = feeds | {name: feeds[name].astype(float) for name in floats}
    onnx_calls.load(daemon, "wide", in_doubles(*loaded))
    outputs = onnx_calls.infer(daemon, "wide", doubles)
    upstream = {
        key: random.normal(size=array.shape)
        for key, array in outputs.items()
        if array.dtype == float and np.isfinite(array).all()
    }
    if not (variables and upstream):
        return False

    def loss_at(name, step):
        outputs = onnx_calls.infer(daemon, "wide", doubles | {name: doubles[name] + step})
        return sum((outputs[key] * array).sum() for key, array in upstream.items())

    wide = gradients_of(td, "wide", variables, doubles, upstream)
    narrow = gradients_of(td, "node", variables, feeds, upstream)
    for name, exact, rounded in zip(variables, wide, narrow, strict=True):
        step = 1e-6 * random.normal(size=exact.shape)
        change = (loss_at(name, step) - loss_at(name, -step)) / 2
        assert (exact * step).sum() == pytest.approx(change, rel=1e-4, abs=1e-12), name
        bound = 1e-3 * np.abs(exact).max(initial=0) + 1e-5
        np.testing.assert_allclose(rounded, exact, atol=bound, err_msg=name)
    return any(each.any() for each in wide)


def test_each_ops_gradients_match_differences(daemon, td, cases):
    wrong, differentiated = [], set()
    for case in cases:
        node, *others = case.model.graph.node
        kinds = {port.type.tensor_type.elem_type for port in case.model.graph.input}
        if others or kinds.isdisjoint([onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE]):
            continue
        try:
            if check_gradients(daemon, td, case):
                differentiated.add(node.op_type)
        except (AssertionError, RefusedError, tensord.TensordError) as error:
            wrong.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    print(f"{len(differentiated)} ops have gradients")
    assert not wrong, "\n".join(wrong)
    assert len(differentiated) >= LEAST_DIFFERENTIATED
