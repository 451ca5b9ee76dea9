"""Checkpoints of several files, and files too large to look into. Snippets run in a new process."""

import json
import os
from pathlib import Path

import fsspec
import pytest
import safetensors.torch
import torch

from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData, Segment
from tb_lr_plugin._checkpoints import formats, snippets
from tests.frameworks.torch import loop
from tests.support import run_snippets

IMPORT = "import torch\nfrom tests.frameworks.torch import loop\n"
OBJECTS = IMPORT + "model, optimizer, scheduler = loop.build(seed=1)\nevaluate = int"
WEIGHTS = "result = loop.weights(model)"
CARRY_ON = "result = loop.train_epoch(model, optimizer, scheduler), loop.weights(model)"


def snippets_of(epochs, kind="restore", epoch=1):
    """For each file of that epoch. `epochs` lists the paths that were logged after each."""
    logged = []
    for number, paths in enumerate(epochs, 1):
        metrics = {}
        for path in map(str, paths):
            found = formats.describe(path)
            at = CheckpointLocation(found.path, "present")
            logged.append(
                CheckpointInfo(
                    path, number, number, metrics, found.format, found.details, lambda at=at: at
                )
            )
    segment = Segment(0, 0, len(epochs), checkpoints=tuple(logged))
    run = RunData(".", (segment,))
    return [snippets.snippet(run, segment, c, kind, None) for c in logged if c.epoch == epoch]


def apart(m, o, s):
    return {"optimizer.pt": o.state_dict(), "model.pt": m.state_dict(), "s.pt": s.state_dict()}


def together(m, o, s):
    return {"model": m.state_dict(), "optimizer": o.state_dict(), "scheduler": s.state_dict()}


LONG = list(range(300_000))
LAYOUTS = {
    "apart": apart,
    "objects": lambda m, o, s: {**apart(m, o, s), "model.pt": m},
    "twice": lambda m, o, s: {"best.pt": m.state_dict(), "last.pt": together(m, o, s)},
    "with a long list": lambda m, o, s: {"replay.pt": LONG, **apart(m, o, s)},
    "too large": lambda m, o, s: {"last.pt": {**together(m, o, s), "model": m, "seen": LONG}},
}


def train(folder, layout):
    """Returns each epoch's paths, rates and weights."""
    parts, epochs, rates, weights = loop.build(), [], [], []
    for epoch in range(3):
        rates.append(loop.train_epoch(*parts))
        weights.append(loop.weights(parts[0]))
        (folder / str(epoch)).mkdir(parents=True)
        contents = {folder / str(epoch) / name: one for name, one in layout(*parts).items()}
        for path, content in contents.items():
            torch.save(content, path)
        epochs.append(list(contents))
    return epochs, rates, weights


def test_the_snippets_of_any_file_work_on_the_whole(tmp_path):
    cases, expected = {}, {}
    for name, layout in LAYOUTS.items():
        epochs, rates, weights = train(tmp_path / name, layout)
        for kind, after, truth in (
            ("restore", WEIGHTS, weights[1]),
            ("resume", CARRY_ON, [rates[2], weights[2]]),
            ("average", WEIGHTS, None),
        ):
            for index, code in enumerate(snippets_of(epochs, kind, epoch=2)):
                cases[f"{kind} {name} {index}"] = OBJECTS, code, after
                expected[f"{kind} {name} {index}"] = truth
    for name, result in run_snippets(cases).items():
        if name.startswith("average"):
            loop.assert_mean(result, weights)
        else:
            assert result == expected[name], name


def test_the_files_of_two_models_are_both_loaded(tmp_path):
    paths, truth = [], []
    for seed, name in enumerate(("actor", "critic")):
        model, optimizer, scheduler = loop.build(seed)
        for _ in range(seed + 1):
            loop.train_epoch(model, optimizer, scheduler)
        for stem, part in ((f"{name}_optimizer", optimizer), (name, model)):
            paths.append(tmp_path / f"{stem}_7.pt")
            torch.save(part.state_dict(), paths[-1])
        truth += [loop.weights(model), optimizer.param_groups[0]["lr"]]
    before = IMPORT + "actor, actor_optimizer, _ = loop.build(5)\n"
    before += "critic, critic_optimizer, _ = loop.build(6)"
    after = "rate = lambda optimizer: optimizer.param_groups[0]['lr']\n"
    after += "result = loop.weights(actor), rate(actor_optimizer), "
    after += "loop.weights(critic), rate(critic_optimizer)"
    codes = snippets_of([paths], "resume")
    results = run_snippets({str(i): (before, code, after) for i, code in enumerate(codes)})
    assert list(results.values()) == [truth] * 4


def test_a_part_that_is_gone_stops_a_resume_but_no_restore(tmp_path):
    [paths, *_], _, _ = train(tmp_path, apart)
    logged, metrics = [], {}
    for path, status in zip(paths, ("overwritten", "present", "present"), strict=True):
        at, found = CheckpointLocation(str(path), status), formats.describe(str(path))
        logged.append(
            CheckpointInfo(path.name, 1, 1, metrics, "torch", found.details, lambda at=at: at)
        )
    segment = Segment(0, 0, 1, checkpoints=tuple(logged))
    run = RunData(".", (segment,))
    for saved in logged:
        assert "model.pt" in snippets.snippet(run, segment, saved, "restore", None)
        with pytest.raises(LookupError, match=r"optimizer\.pt, is overwritten"):
            snippets.snippet(run, segment, saved, "resume", None)


TIED = """
import torch
model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3))
model[1].weight = model[0].weight
evaluate = int
"""


def save_shards(folder, suffix, value):
    """As transformers lays them out: a tied weight is stored once."""
    folder.mkdir()
    save = safetensors.torch.save_file if suffix == "safetensors" else torch.save
    shards = {"0.weight": f"model-1.{suffix}", "1.bias": f"model-2.{suffix}"}
    for (key, name), shape in zip(shards.items(), ((3, 2), (3,)), strict=True):
        save({key: torch.full(shape, value)}, folder / name)
    index = folder / f"model.{suffix}.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    return index


def test_an_index_restores_and_averages_its_shards(tmp_path):
    after = "result = sorted({v for p in model.parameters() for v in p.flatten().tolist()})"
    cases = {}
    for suffix in ("safetensors", "bin"):
        epochs = [[save_shards(tmp_path / f"{suffix}{v}", suffix, v)] for v in (1.0, 2.0)]
        for kind in ("restore", "average"):
            cases[f"{kind} {suffix}"] = TIED, snippets_of(epochs, kind)[0], after
    url = fsspec.filesystem("file").unstrip_protocol(str(epochs[0][0]))
    cases["restore url"] = TIED, snippets_of([[url]])[0], after
    results = run_snippets(cases, env={"TMPDIR": str(tmp_path)})
    assert results == {name: [1.0 if name.startswith("restore") else 1.5] for name in cases}


def test_shards_in_a_trainer_s_folder_are_read_as_safetensors(tmp_path):
    folder = save_shards(tmp_path / "checkpoint-1", "safetensors", 1.0).parent
    (code,) = snippets_of([[folder]])
    assert "torch.load(" not in code  # Older releases of torch read no safetensors.
    scope = {}
    exec(TIED + code, scope)
    assert scope["model"][1].weight.tolist() == [[1.0, 1.0]] * 3


KERAS = """
import keras
model = keras.Sequential([keras.Input([30]), *(keras.layers.Dense(30) for _ in range(3))])
model.compile("adam", "mse")
"""


@pytest.mark.filterwarnings("ignore:Saving sharded weights")
def test_keras_shards_are_found_by_the_index_that_was_written(tmp_path):
    scope, cases = {}, {}
    exec(KERAS, scope)
    model = scope["model"]
    model.train_on_batch(*[scope["keras"].ops.ones((2, 30))] * 2)
    model.save_weights(tmp_path / "b.weights.h5")
    os.utime(tmp_path / "b.weights.h5", (0, 0))  # It is left from an earlier run.
    after = "result = model.get_weights()[-2], int(model.optimizer.iterations)"
    for name in ("a.weights.json", "b.weights.h5"):
        model.save_weights(tmp_path / name, max_shard_size=5000 / 1024**3)
        found = formats.describe(str(tmp_path / name))
        assert (Path(found.path).name, found.format) == (f"{name[0]}.weights.json", "keras-weights")
        cases[name] = KERAS, snippets_of([[tmp_path / name]], "resume")[0], after
    assert len(list(tmp_path.glob("a_*.h5"))) > 1
    assert list(run_snippets(cases).values()) == [[model.get_weights()[-2].tolist(), 1]] * 2

    model.save_weights(tmp_path / "b.weights.h5")
    assert formats.describe(str(tmp_path / "b.weights.h5")).path.endswith("b.weights.h5")
