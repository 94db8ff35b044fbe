"""Fine-tuning as it is written in Python, and its usual mistakes, on a model of a few numbers."""

import sys

import numpy as np
import onnx.parser
import pytest

import tensord

BATCH = {
    "ids": np.array([[0, 1], [2, 3]]),
    "mask": np.array([[1, 1], [1, 0]]),
    "labels": np.array([0, 2]),
}
SCRIPT = """
import sys
sys.modules["torch"] = sys.modules["onnx"] = None
import numpy as np
import tensord

td, batches = tensord.connect(), 20 * [np.load("batch.npz")]

bert = td.load("bert", "model.onnx", precision="bf16")
p = td.program()
logits = p.model(bert, input_ids=p.input("ids"), attention_mask=p.input("mask"))
p.minimize(p.cross_entropy(logits, p.input("labels")), td.adamw("tune", bert.weights, lr=0.1))
for batch in batches: p.run(**batch)
bert.publish()
"""


def classifier(scores="logits"):
    """As BERT is exported: with token types, and a pooler that the scores do not depend on."""
    return onnx.parser.parse_model(f"""
        <opset_import: ["": 20]>
        classifier (int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids,
                    float[3] bias) => (float[b, 2] pooled, float[b, 3] {scores})
        <float[4, 2] words = {{1, 0, 0, 1, 1, 1, 2, 0}}, float[2, 2] types = {{0, 1, 5, 5}},
         float[2, 2] pooler = {{1, 2, 3, 4}}, float[2, 3] head = {{0, 1, 0, 0, 1, 0}},
         float[3] bias = {{0, 0, 0}}> {{
            word = Gather(words, input_ids)
            kind = Gather(types, token_type_ids)
            token = Add(word, kind)
            kept = Cast<to = 1>(attention_mask)
            total = Einsum<equation = "bnw,bn->bw">(token, kept)
            pooled = MatMul(total, pooler)
            {scores} = Gemm(total, head, bias)
        }}""").SerializeToString()


@pytest.fixture
def model(td):
    yield td.load("bert", classifier())
    for each in td.optimizers():
        td.optimizer(each["name"]).delete()
    td.model("bert").delete()


def outputs_in(p, model):
    return p.model(model, input_ids=p.input("ids"), attention_mask=p.input("mask"))


def test_six_lines_train_it_and_can_be_run_again(daemon, td, model, tmp_path):
    (tmp_path / "model.onnx").write_bytes(classifier())
    np.savez(tmp_path / "batch.npz", **BATCH)
    inputs = BATCH["ids"], BATCH["mask"], 0 * BATCH["ids"]
    assert model(*inputs).logits.argmax(1).tolist() == [1, 1]
    for steps in 20, 40:
        daemon.run(sys.executable, "-c", SCRIPT, cwd=tmp_path)
        assert td.optimizer("tune").info()["step"] == steps
        assert model(*inputs).logits.argmax(1).tolist() == [0, 2]
    assert td.get("bert/pooler").tolist() == [[1, 2], [3, 4]]


def test_token_types_are_zeros_unless_they_are_given(td, model):
    ids, mask = BATCH["ids"], BATCH["mask"]
    for given, meant in (None, 0 * ids), (ids % 2, ids % 2):
        p = td.program()
        p.output(logits=p.model(model, p.input("ids"), p.input("mask"), given).logits)
        np.testing.assert_array_equal(p.run(ids, mask), model(ids, mask, meant).logits)


def test_a_batch_may_come_as_one_mapping(td, model):
    ids, mask = BATCH["ids"], BATCH["mask"]
    batch = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    p = td.program()
    p.output(logits=p.model(model, {name: p.input(name) for name in batch}).logits)
    np.testing.assert_array_equal(p.run(batch, priority=1), model(**batch).logits)
    assert p.profile(batch)["kernels"]
    assert model.profile(batch)["kernels"]
    with pytest.raises(TypeError, match="input_ids"):
        p.run(batch, input_ids=ids)


def test_of_several_outputs_only_logits_are_picked_unasked(td, model):
    p = td.program()
    with pytest.raises(TypeError, match=r"pick one: \['pooled'\], \['logits'\]"):
        p.mse_loss(outputs_in(p, model), p.input("targets"))
    with pytest.raises(AttributeError, match="no output 'mean' among pooled, logits"):
        outputs_in(p, model).mean(1)
    with pytest.raises(TypeError, match=r"pick one: \['pooled'\], \['scores'\]"):
        p.cross_entropy(outputs_in(p, td.load("bert", classifier("scores"))), p.input("labels"))


@pytest.mark.parametrize(
    ("changes", "sentence"),
    [
        ({"ids": None, "input_ids": [[1]]}, '"ids" is missing. The inputs are ids, mask, labels'),
        ({"text": [[1]]}, '"text".*The inputs are ids, mask, labels'),
        ({"ids": BATCH["ids"].astype("f4")}, '"input_ids" is FP32, and the model takes INT64'),
        ({"mask": BATCH["mask"][0]}, r'"attention_mask" has shape \[2\]'),
        ({"ids": BATCH["ids"] + 1}, r'Gather by "input_ids"\): element 3 is an index out of range'),
        ({"mask": np.ones((2, 3), int)}, r'given "input_ids" \[2,2\], "attention_mask" \[2,3\]'),
        ({"labels": [0, 3]}, "cross_entropy.*element 1 is an index out of range"),
        (
            {"labels": np.array([[0], [2]])},
            r"has shape \[2,1\], and the class indices .* have \[2\]",
        ),
    ],
)
def test_a_wrong_batch_is_explained_and_moves_nothing(td, model, changes, sentence):
    p, optimizer = td.program(), td.adamw("tune", model.weights)
    p.minimize(p.cross_entropy(outputs_in(p, model), p.input("labels")), optimizer)
    before = td.get_all("bert/")
    with pytest.raises(tensord.TensordError, match=sentence):
        p.run(**BATCH | changes)
    assert optimizer.info()["step"] == 0
    np.testing.assert_equal(td.get_all("bert/"), before)


def test_a_model_is_not_taken_for_its_weights_nor_a_version_for_its_model(td, model):
    p = td.program()
    with pytest.raises(TypeError, match="a model's `weights`"):
        td.adamw("tune", model)
    with pytest.raises(TypeError, match=r"its model\(\)"):
        model(p.input("ids"), p.input("mask"))
    with pytest.raises(ValueError, match="delete the newer versions"):
        model.version(1).publish()

    loss = p.cross_entropy(outputs_in(p, model.version(1)), p.input("labels"))
    p.minimize(loss, td.adamw("tune", model.weights))
    with pytest.raises(tensord.TensordError, match="reaches none of the parameters"):
        p.run(**BATCH)
