"""Over the ways in which people save: whatever is offered runs, and a promised score comes back."""

import json
import os
import random
import re
from dataclasses import dataclass, replace

import pytest
import safetensors.torch
import torch

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._checkpoints import snippets
from tb_lr_plugin._checkpoints.restorable import account_of
from tests.logs import data_of
from tests.support import WITHOUT_US, run_python

EXAMPLES = int(os.environ.get("TB_LR_SAVING_EXAMPLES", 60))

USERS_CODE = """
import torch

def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(1, 1))

def score(model):
    return model(torch.ones(1)).item()
"""
# They are too many for the command line of `run_snippets`.
RUN_ALL = """
import json
results = {}
for name, pieces in json.load(open(sys.argv[1])).items():
    exec(compile("\\n".join(pieces), name, "exec"), scope := {})
    results[name] = scope["result"]
print(json.dumps(results))
"""
exec(USERS_CODE, _users := {})
network, score = _users["network"], _users["score"]


def plain(model):
    return {name: weight.clone() for name, weight in model.state_dict().items()}


def wrapped(model):
    return {f"module.{name}": weight for name, weight in model.state_dict().items()}


# By name: from the model, its average and the optimizer's state to the files, by their stems.
LAYOUTS = {
    "bare": lambda m, e, o: {"model": m.state_dict()},
    "plain dict": lambda m, e, o: {"optimal_model": {"net": plain(m), "opt": o, "epoch": 1}},
    "with a stray entry": lambda m, e, o: {"model": {**plain(m), "epoch": 1}},
    "wrapped": lambda m, e, o: {"ckpt": {"model_state_dict": wrapped(m), "optimizer": o}},
    "whole": lambda m, e, o: {"model": m},
    "timm": lambda m, e, o: {
        "checkpoint": {"state_dict": m.state_dict(), "state_dict_ema": e.state_dict(), "optim": o}
    },
    "average of no module": lambda m, e, o: {
        "ckpt": {"model": m.state_dict(), "ema": {"shadow": list(e.parameters())}, "optimizer": o}
    },
    "split": lambda m, e, o: {"adam": o, "model": m.state_dict()},
    "split with an average": lambda m, e, o: {
        "ema": e.state_dict(),
        "model": m.state_dict(),
        "optimizer": o,
    },
    "safetensors": lambda m, e, o: {"model.safetensors": plain(m), "optimizer": o},
}
WITH_AVERAGE = ("timm", "average of no module", "split with an average")
WITHOUT_OPTIMIZER = ("bare", "with a stray entry", "whole")


@dataclass(frozen=True)
class Way:
    """One way of saving, and the validation losses of its training."""

    layout: str
    half: bool
    first_in_log: int
    first_in_name: int
    when: str
    recorded: bool
    scores_average: bool
    losses: tuple[float, ...]


def draw(seed):
    choose = random.Random(seed)
    count, layout = choose.randint(4, 14), choose.choice(list(LAYOUTS))
    best = choose.randrange(1, count)
    losses = [0.3 + 0.05 * abs(epoch - best) + choose.uniform(0, 0.08) for epoch in range(count)]
    return Way(
        layout,
        half=choose.random() < 0.2,
        first_in_log=choose.choice((0, 1)),
        first_in_name=choose.choice((0, 1)),
        when=choose.choice(("every epoch", "on improvement", "best 3", "last 2", "every third")),
        recorded=choose.random() < 0.4,
        scores_average=layout in WITH_AVERAGE and choose.random() < 0.5,
        losses=tuple(losses),
    )


def scoring(loss):
    """A model whose score is `loss`."""
    model = network()
    torch.nn.init.constant_(model[0].weight, loss)
    torch.nn.init.zeros_(model[0].bias)
    return model


def save(way, folder, index, optimizer):
    """Saves the epoch of that index, and returns its files."""
    models = [scoring(way.losses[index]), scoring(way.losses[index] + 5)]
    model, average = models[::-1] if way.scores_average else models
    if way.half:
        model, average = model.half(), average.half()
    files = []
    for name, content in LAYOUTS[way.layout](model, average, optimizer).items():
        stem, _, suffix = name.partition(".")
        files.append(folder / f"{stem}_epoch_{index + way.first_in_name}.{suffix or 'pt'}")
        (safetensors.torch.save_file if suffix else torch.save)(content, files[-1])
    return files


def train(way, folder):
    """Leaves a log and its files. An optimizer's rate is the index of its epoch, plus one."""
    folder.mkdir(parents=True)
    recorder = Recorder(folder, verbose=False) if way.recorded else None
    rows, kept = ["epoch,lr,val_loss"], {}
    for index, loss in enumerate(way.losses):
        rows.append(f"{index + way.first_in_log},0.1,{loss}")
        if recorder:
            recorder.step(0.1)
            recorder.log_metrics({"val_loss": loss}, epoch=index + way.first_in_log)
        improves = loss == min(way.losses[: index + 1])
        if {"on improvement": improves, "every third": index % 3 == 2}.get(way.when, True):
            optimizer = torch.optim.SGD(network().parameters(), index + 1).state_dict()
            kept[index] = save(way, folder, index, optimizer)
            for file in kept[index] if recorder else ():
                recorder.log_checkpoint(file)
        order = {"best 3": sorted(kept, key=way.losses.__getitem__), "last 2": sorted(kept)[::-1]}
        for dropped in order[way.when][int(way.when[-1]) :] if way.when in order else ():
            for file in kept.pop(dropped):
                file.unlink()
    if recorder:
        recorder.close()
    else:
        (folder / "log.csv").write_text("\n".join([*rows, ""]))


def objects_for(code):
    """The user's code that builds what a snippet's first line asks for."""
    needs = re.match(r"# Needs: (.*)|", code)[1] or ""
    names = re.findall(r"\w+", re.sub(r"\(.*?\)", "", needs))
    assert set(names) <= {"model", "ema", "optimal_model", "optimizer", "evaluate"}, code
    made = {
        "optimizer": "torch.optim.SGD(network().parameters(), 0)",
        "evaluate": "lambda: score(model)",
    }
    return USERS_CODE + "".join(f"{name} = {made.get(name, 'network()')}\n" for name in names)


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """For each way: its account, and by kind the code and the result of each offer's snippet."""
    top, cases, accounts = tmp_path_factory.mktemp("ways"), {}, {}
    for seed in range(EXAMPLES):
        way, folder = draw(seed), top / str(seed) / "project" / "run"
        train(way, folder)
        run = data_of(folder)
        accounts[seed] = way, account_of(run, "val_loss", "min")
        for number, offer in enumerate(accounts[seed][1].offers):
            for kind in snippets.KINDS:
                try:
                    code = snippets.snippet(run, offer.segment, offer.checkpoint, kind, None)
                except snippets.SnippetError:
                    lacks_optimizer = kind == "resume" and way.layout in WITHOUT_OPTIMIZER
                    assert kind == "average" or lacks_optimizer, (seed, way)
                    continue
                after = "result = score(model)"
                if kind == "resume":
                    loop = re.search(r"for epoch in (range\(.*\))", code)[1]
                    after = f"epochs = 20\nresult = optimizer.param_groups[0]['lr'], list({loop})"
                cases[f"{seed} {number} {kind}"] = objects_for(code), code, after
    (top / "cases.json").write_text(json.dumps(cases))
    results = json.loads(run_python(WITHOUT_US + RUN_ALL, top / "cases.json").splitlines()[-1])
    return [
        (*accounts[int(seed)], int(number), kind, cases[key][1], results[key])
        for key in cases
        for seed, number, kind in [key.split()]
    ], list(accounts.values())


def is_unsure(account, number):
    """Whether that offer admits that its file may be of another epoch."""
    return "It may be of epoch" in (account.offers[number].doubt or "")


def test_a_promised_score_is_reproduced(trials):
    promised = 0
    for way, account, number, kind, code, result in trials[0]:
        if promise := re.search(r"# Expect val_loss = ([\d.]+\d)", code):
            assert (kind, result) == ("restore", pytest.approx(float(promise[1]), rel=1e-5)), way
            promised += 1
        else:
            has_doubt = way.half or way.layout in WITH_AVERAGE or is_unsure(account, number)
            assert kind != "restore" or has_doubt, code
    assert promised > EXAMPLES / 4


def test_a_resume_has_the_optimizer_and_the_epochs_that_are_left(trials):
    resumes = [trial for trial in trials[0] if trial[3] == "resume"]
    assert len(resumes) > EXAMPLES / 2
    for way, account, number, _, _, (done, left) in resumes:
        if not is_unsure(account, number):
            assert left == list(range(done + way.first_in_log, 20 + way.first_in_log)), way


def test_a_best_that_was_saved_is_offered_among_the_first_two(trials):
    """Where a number may count from 0 or from 1, two files may be the best."""
    settled = 0
    for way, account in trials[1]:
        best = way.losses.index(min(way.losses))
        was_kept = way.when in ("every epoch", "on improvement", "best 3")
        if was_kept or (way.recorded and way.when == "last 2"):
            files = [offer.location.path for offer in account.offers]
            numbers = list(dict.fromkeys(re.search(r"_(\d+)\.\w+$", file)[1] for file in files))
            is_presumed = account.state == "restorable" and is_unsure(account, 0)
            assert is_presumed or str(best + way.first_in_name) in numbers[:2], way
            settled += account.state == "restorable" and not is_presumed
            assert len(set(files)) == len(files)
    assert settled > EXAMPLES / 2


def test_a_file_gets_the_same_code_whether_it_was_recorded_or_matched(tmp_path):
    def code(way, folder):
        train(way, folder)
        best = load(folder).best().checkpoint
        lines = best.snippet().replace(str(folder), "").splitlines()
        return sorted(line.strip() for line in lines if not line.startswith("#"))

    for layout in LAYOUTS:
        way = Way(layout, False, 1, 1, "every epoch", True, False, (0.9, 0.4, 0.6))
        matched = replace(way, recorded=False)
        assert code(way, tmp_path / layout / "a/run") == code(matched, tmp_path / layout / "b/run")
