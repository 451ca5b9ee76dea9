"""Trains with the real toolkits on stand-in data, and runs the snippets for what they saved.

Only `make test-toolkits` has these packages. Nothing is downloaded, and their telemetry is off.
"""

import argparse
import os
import re
import shutil
import tempfile

import numpy as np
import pytest

from tb_lr_plugin import Recorder, load
from tests.checkpoints.new_rate import resume_with_new_rate
from tests.support import run_snippets

if "TB_LR_TOOLKITS" not in os.environ:
    pytest.skip("it needs the environment of `make test-toolkits`", allow_module_level=True)

os.environ.update(
    YOLO_OFFLINE="1",
    YOLO_AUTOINSTALL="0",
    YOLO_CONFIG_DIR=tempfile.mkdtemp(),
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)


def code_of(snippet):
    return [line for line in snippet.splitlines() if not line.startswith("#")]


def trains_on(snippet):
    """A resume with the call that it leaves to the user, which is its last line."""
    return re.sub(r"# (.*)\n$", r"\1\n", snippet)


def recorded(folder, path):
    """The checkpoint that a Recorder makes of the same file."""
    with Recorder(folder, keep_best=0, verbose=False) as recorder:
        recorder.step(0.1)
        recorder.log_checkpoint(path)
    return load(folder).runs["."].checkpoints[0]


def write_images(folder):
    """Noisy images of six colours, laid out as for a classifier."""
    from PIL import Image

    random, colours = np.random.default_rng(0), np.indices((2, 2, 2)).reshape(3, 8).T[1:7]
    for split in ("train", "val"):
        for label, colour in enumerate(colours):
            (folder / split / str(label)).mkdir(parents=True)
            for number in range(4):
                pixels = 40 + 120 * colour + random.integers(0, 60, (32, 32, 3))
                Image.fromarray(pixels.astype("uint8")).save(
                    folder / split / str(label) / f"{number}.png"
                )


def test_ultralytics(tmp_path):
    from ultralytics import YOLO, settings

    settings.update(sync=False, tensorboard=False)
    write_images(data := tmp_path / "data")
    options = {"data": str(data), "imgsz": 32, "batch": 8, "workers": 0, "plots": False}
    options |= {"device": "cpu", "project": str(tmp_path / "runs")}
    model, validated = YOLO("yolov8n-cls.yaml"), []

    def note_weights(trainer):
        validated.append(trainer.ema.ema.model[-1].linear.bias.half().tolist())

    model.add_callback("on_model_save", note_weights)
    model.train(epochs=3, save_period=1, nbs=8, warmup_epochs=0, amp=False, name="a", **options)

    run = load(tmp_path / "runs/a").runs["."]
    files = {os.path.basename(saved.path): saved for saved in run.checkpoints}
    assert [files[f"epoch{n}.pt"].epoch for n in range(3)] == [1, 2, 3]
    with pytest.raises(LookupError, match="took the optimizer out"):
        files["last.pt"].snippet("resume")
    for name in ("best.pt", "epoch1.pt"):
        own = recorded(tmp_path / name, files[name].path)
        assert code_of(own.snippet()) == code_of(files[name].snippet())

    top_1 = f"result = model.model.model[-1].linear.bias.tolist(), model.val(**{options!r}).top1"
    cases = {name: ("", files[name].snippet(), top_1) for name in ("best.pt", "epoch1.pt")}
    resume = trains_on(files["epoch1.pt"].snippet("resume"))
    cases["resume"] = "", resume, "result = model.trainer.start_epoch, model.trainer.epoch"
    results = run_snippets(cases, cwd=tmp_path, timeout=900)
    for name in ("best.pt", "epoch1.pt"):
        logged = files[name].metrics["metrics/accuracy_top1"]
        assert results[name] == [validated[files[name].epoch - 1], pytest.approx(logged, abs=1e-4)]
    assert validated[0] != validated[1] != validated[2]
    assert results["resume"] == [2, 2]


TIMM = """
import timm, timm.optim, torch

def build():
    model = timm.create_model("test_resnet", num_classes=4)
    return model, timm.optim.create_optimizer_v2(model, "adamw", lr=0.01)

images = torch.randn(64, 3, 16, 16, generator=torch.Generator().manual_seed(0))
labels = images.mean((2, 3))[:, :2].gt(0).long() @ torch.tensor([1, 2])

def loss_of(model, rows=slice(32, None)):
    return torch.nn.functional.cross_entropy(model(images[rows]), labels[rows])

def train_epoch(model, optimizer):
    model.train()
    optimizer.zero_grad()
    loss_of(model, slice(32)).backward()
    optimizer.step()
    model.eval()

(model, optimizer), (ema, _) = build(), build()
evaluate = lambda: loss_of(model).item()
"""


def test_timm(tmp_path):
    from timm import utils

    exec(TIMM, user := {})
    model, optimizer, folder = user["model"], user["optimizer"], tmp_path / "output/train/trial"
    folder.mkdir(parents=True)
    ema, arguments = utils.ModelEmaV3(model, decay=0.5), argparse.Namespace(model="test_resnet")
    saver = utils.CheckpointSaver(
        model, optimizer, arguments, ema, checkpoint_dir=str(folder), max_history=3
    )
    raw_losses = []
    for epoch, top_1 in enumerate([20, 40, 50, 70, 60, 30]):
        user["train_epoch"](model, optimizer)
        ema.update(model)
        raw_losses.append(user["evaluate"]())
        scores = {"loss": user["loss_of"](ema.module).item(), "top1": top_1, "top5": 100}
        utils.update_summary(epoch, {"loss": 1 / (epoch + 1)}, scores, folder / "summary.csv", 0.01)
        saver.save_checkpoint(epoch, metric=top_1)

    run = load(folder).runs["."]
    epochs = {os.path.basename(saved.path).split(".")[0]: saved.epoch for saved in run.checkpoints}
    numbered = {f"checkpoint-{number}": number + 1 for number in (2, 3, 4)}
    assert epochs == {**numbered, "model_best": 4, "last": 6}
    best = run.best("eval_top1").checkpoint
    own = recorded(tmp_path / "own", best.path)
    assert code_of(own.snippet()) == code_of(best.snippet())
    results = run_snippets(
        {
            "restore": (TIMM, best.snippet(), "result = loss_of(ema).item(), evaluate()"),
            "resume": (
                TIMM,
                best.snippet("resume"),
                "train_epoch(model, optimizer)\nresult = evaluate()",
            ),
            "average": (TIMM, best.snippet("average"), "result = evaluate()"),
        }
    )
    assert results["restore"] == pytest.approx([best.metrics["eval_loss"], raw_losses[3]], rel=1e-5)
    assert results["resume"] == pytest.approx(raw_losses[4], rel=1e-5)
    assert np.isfinite(results["average"])


ENCODER = """
import datasets, sentence_transformers as st
from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss

def trainer_of(model, folder, **options):
    rows = {"a": ["red cat", "blue dog"] * 4, "b": ["cat", "red cat"] * 4, "score": [1.0, 0.0] * 4}
    data = datasets.Dataset.from_dict(rows)
    arguments = st.SentenceTransformerTrainingArguments(
        folder, num_train_epochs=3, learning_rate=0.01, eval_strategy="epoch",
        save_strategy="epoch", logging_strategy="epoch", report_to="none", use_cpu=True,
        disable_tqdm=True, per_device_train_batch_size=4,
    )
    return st.SentenceTransformerTrainer(
        model, arguments, data, data, loss=CosineSimilarityLoss(model), **options
    )
"""


def test_sentence_transformers(tmp_path):
    import transformers

    from tb_lr_plugin.huggingface import LRCurveCallback

    words = "[PAD] [UNK] [CLS] [SEP] [MASK] red blue cat dog".split()
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_size=8, intermediate_size=8, num_attention_heads=1
    )
    config.num_hidden_layers = 1
    transformers.BertModel(config).save_pretrained(base := str(tmp_path / "base"))
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(base)
    exec(ENCODER, user := {})
    callbacks = [LRCurveCallback(tmp_path / "run", keep_best=3, verbose=False)]
    model = user["st"].SentenceTransformer(base)
    user["trainer_of"](model, str(tmp_path / "out"), callbacks=callbacks).train()

    own, matched = (load(tmp_path / name).runs["."].checkpoints[1] for name in ("run", "out"))
    assert code_of(own.snippet()) == code_of(matched.snippet())
    trainer = f"{ENCODER}trainer = trainer_of(st.SentenceTransformer({base!r}), 'again')"
    scored = "result = trainer_of(model, 'again').evaluate()['eval_loss']"
    cases = {
        "restore": (ENCODER, own.snippet(), scored),
        "resume": (trainer, own.snippet("resume"), "result = trainer.evaluate()['eval_loss']"),
        "average": (trainer, own.snippet("average"), "result = scores['eval_loss']"),
    }
    results = run_snippets(cases, cwd=tmp_path, timeout=900)
    losses = load(tmp_path / "run").runs["."].metrics["eval_loss"].values
    assert [results["restore"], results["resume"]] == pytest.approx(list(losses[1:]), rel=1e-4)
    assert losses.min() / 2 < results["average"] < losses.max() * 2


AGENT = """
from stable_baselines3 import PPO
model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=0, device="cpu")
weights = lambda: model.policy.action_net.weight.tolist()
"""


def test_stable_baselines3(tmp_path):
    from stable_baselines3.common import callbacks, logger

    exec(AGENT, user := {})
    model, folder = user["model"], tmp_path / "logs"
    model.set_logger(logger.configure(str(folder), ["csv"]))
    seen = {}

    class Witness(callbacks.BaseCallback):
        def _on_step(self):
            seen[self.num_timesteps] = user["weights"]()
            return True

    scoring = callbacks.EvalCallback(
        type(model)("MlpPolicy", "CartPole-v1").get_env(), eval_freq=64
    )
    model.learn(256, [scoring, callbacks.CheckpointCallback(64, str(folder)), Witness()])

    best = load(folder).best()
    own = recorded(tmp_path / "own", shutil.copy(best.checkpoint.path, tmp_path / "agent"))
    resume = trains_on(best.checkpoint.snippet("resume")).replace("...", "64")
    rate = "\nmodel.learn(64)\nresult = model.policy.optimizer.param_groups[0]['lr']"
    cases = {
        "matched": (AGENT, best.checkpoint.snippet(), "result = weights()"),
        "recorded": (AGENT, own.snippet(), "result = weights()"),
        "resume": (AGENT, resume, "result = model.num_timesteps"),
        "new rate": (AGENT + "new_rate = 0.5", resume_with_new_rate(best.checkpoint), rate),
    }
    results = run_snippets(cases, cwd=tmp_path)
    assert results["matched"] == results["recorded"] == seen[best.step]
    assert (results["resume"], results["new rate"]) == (best.step + 64, 0.5)
