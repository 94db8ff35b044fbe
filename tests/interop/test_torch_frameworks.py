"""Hugging Face's Trainer, Lightning and torch.distributed.checkpoint, each with a resume."""

import pytest
import torch
import torch.distributed.checkpoint as checkpoint
from harness import DEVICE
from torch.distributed.checkpoint import state_dict as state_dicts
from torch_links import parameter, take_steps

import tensord.torch

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_same(model, other):
    ours, theirs = model.state_dict(), other.state_dict()
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.fixture
def adamw(td, link):
    return lambda params, **settings: tensord.torch.AdamW(params, client=td, **settings)


def test_asking_for_the_state_takes_no_step(td, link):
    model = torch.nn.ParameterDict({"p": parameter()})
    optimizer = tensord.torch.Adam(model.parameters(), lr=0.1, client=td)
    take_steps(optimizer, 3)
    optimizer.zero_grad()
    assert state_dicts.get_optimizer_state_dict(model, optimizer)["state"]["p"]["step"] == 3
    assert model["p"].item() == pytest.approx(0.7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_distributed_checkpoint_resumes(adamw, tmp_path, dtype):
    def start(seed):
        torch.manual_seed(seed)
        model = torch.nn.Linear(3, 2, device=DEVICE, dtype=dtype)
        return model, adamw(model.parameters(), lr=0.003)

    def both(model, optimizer):
        return dict(
            zip(["model", "optimizer"], state_dicts.get_state_dict(model, optimizer), strict=True)
        )

    whole, optimizer = start(0)
    take_steps(optimizer, 3)
    checkpoint.save(both(whole, optimizer), checkpoint_id=tmp_path)
    take_steps(optimizer, 4, gradient=-0.5)

    resumed, optimizer = start(1)
    loaded = both(resumed, optimizer)
    checkpoint.load(loaded, checkpoint_id=tmp_path)
    state_dicts.set_state_dict(
        resumed, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
    )
    take_steps(optimizer, 4, gradient=-0.5)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_the_trainer_of_transformers_resumes(adamw, tmp_path):
    transformers = pytest.importorskip("transformers")
    tokens = torch.randint(20, (24, 6), generator=torch.Generator().manual_seed(0))
    rows = [{"input_ids": row, "labels": int(row[0] % 2)} for row in tokens]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)

    def train(make, folder, seed=0, resume=None):
        torch.manual_seed(seed)
        model = transformers.BertForSequenceClassification(config)
        arguments = transformers.TrainingArguments(
            tmp_path / folder,
            max_steps=6,
            save_steps=3,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            use_cpu=DEVICE == "cpu",
            report_to=[],
            disable_tqdm=True,
        )
        # It is made before the Trainer moves the model, as scripts do.
        optimizers = make(model.parameters(), lr=0.01, eps=1e-4), None
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, optimizers=optimizers)
        trainer.train(resume and str(tmp_path / resume / "checkpoint-3"))
        return model

    reference = train(torch.optim.AdamW, "theirs")
    assert_same(train(adamw, "ours"), reference)
    assert_same(train(adamw, "resumed", seed=1, resume="ours"), reference)
    assert_same(train(adamw, "taken over", seed=1, resume="theirs"), reference)
    assert_same(train(torch.optim.AdamW, "given back", seed=1, resume="ours"), reference)


def test_lightning_resumes(adamw, tmp_path):
    lightning = pytest.importorskip("lightning")
    from lightning.pytorch.plugins.environments import LightningEnvironment

    x = torch.linspace(-2, 3, 24).reshape(8, 3)

    class Fit(lightning.LightningModule):
        def __init__(self, make):
            super().__init__()
            self.make, self.layer = make, torch.nn.Linear(3, 1)

        def training_step(self, batch):
            return (self.layer(batch) - 1).square().mean()

        def configure_optimizers(self):
            optimizer = self.make(self.parameters(), lr=0.05)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)]

    def train(make, epochs, seed=0, resume=None):
        torch.manual_seed(seed)
        model = Fit(make)
        trainer = lightning.Trainer(
            accelerator=DEVICE,
            devices=1,
            max_epochs=epochs,
            gradient_clip_val=1,
            default_root_dir=tmp_path,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            # Looking for a cluster would start MPI, where mpi4py is installed.
            plugins=[LightningEnvironment()],
        )
        trainer.fit(model, torch.utils.data.DataLoader(x, batch_size=4), ckpt_path=resume)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return model

    reference = train(torch.optim.AdamW, 4)
    train(adamw, 2)
    assert_same(train(adamw, 4, seed=1, resume=tmp_path / "2.ckpt"), reference)
