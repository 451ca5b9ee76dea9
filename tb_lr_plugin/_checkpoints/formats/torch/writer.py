"""The one writer of torch snippets. Every torch format hands it the parts that it holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tb_lr_plugin._checkpoints.formats.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    SnippetError,
    Subject,
    comment,
    identifier,
    literal,
)
from tb_lr_plugin._checkpoints.formats.torch import loading
from tb_lr_plugin._checkpoints.formats.torch.parts import Part, by_source, with_variables
from tb_lr_plugin._checkpoints.formats.torch.roles import USUAL_KEYS, names_an_average
from tb_lr_plugin._words import listed

_NO_OPTIMIZER = "The file lacks the state of the optimizer. Use the restore snippet."


@dataclass(frozen=True)
class Evaluation:
    """The code that scores averaged weights, and the objects that the user must provide for it."""

    needs: tuple[str, ...] = ("evaluate (takes no arguments)",)
    lines: tuple[str, ...] = ("print(evaluate())",)
    #: Python source for the model, where one of those objects holds it.
    model: str | None = None


_BY_A_FUNCTION = Evaluation()


def restore(subject: Subject[object], held: Sequence[Part]) -> list[str]:
    """Returns Python code that loads a torch checkpoint's models and puts them in eval mode.

    `held` lists the checkpoint's objects. A moving average that was validated is loaded too.
    """
    weights = [part for part in held if part.role in ("model", "average") and not part.source.lost]
    parts = with_variables(weights)
    models = _models(subject, parts)
    scored = " and ".join(part.name for part in parts if part.validated)
    doubts = [*_doubts(parts), *_which_was_validated(subject, parts)]
    return [
        *subject.header(_needs(parts), RESTORES, scored, doubts),
        *loading.preamble(parts),
        *_load_all(parts),
        *(f"{part.name}.eval()" for part in models),
    ]


def resume(
    subject: Subject[object],
    held: Sequence[Part],
    scheduler: Mapping[str, object] | None,
    advice: str,
) -> list[str]:
    """Returns Python code that loads all of a torch checkpoint's objects, to resume training.

    Args:
        scheduler: The state that the log has of the scheduler, for a checkpoint that lacks it. It
            is empty if there was one whose state is not known, and None if none is known of.
        advice: How to save the optimizer too, for a checkpoint without one.
    """
    parts = with_variables(held)
    _models(subject, parts)
    if not (optimizers := [part.name for part in parts if part.role == "optimizer"]):
        raise subject.lacks_optimizer(advice)
    if lost := next((part.source.lost for part in parts if part.source.lost), None):
        raise SnippetError(f"{lost} Training cannot carry on exactly, so use the restore snippet.")
    # The user's optimizer holds the weights of the user's model, not of an unpickled one, and so
    # does an optimizer that was pickled apart.
    if len(by_source(parts)) > 1 or not all(part.whole for part in parts if part.role != "scaler"):
        parts = [replace(part, into_own=True) for part in parts]
    more_needs, more_lines = _scheduler_apart(parts, scheduler)
    return [
        *subject.header([*_needs(parts), *more_needs], RESUMES, doubts=_doubts(parts)),
        *loading.preamble(parts),
        *_load_all(parts),
        *more_lines,
        *_left_out(parts),
        *change_of_rate(subject, optimizers),
        "",
        *subject.carry_on(),
    ]


def average(
    subject: Subject[object], held: Sequence[Part], evaluation: Evaluation = _BY_A_FUNCTION
) -> list[str]:
    """Returns Python code that averages each model over nearby checkpoints, and scores it."""
    models = _models(subject, with_variables(held))
    needs = [*_needs(models), *evaluation.needs]
    if evaluation.model:
        models, needs = [replace(models[0], name=evaluation.model)], list(evaluation.needs)
    # `dcp.load` writes into the model's own tensors, so each state must be copied.
    in_place = any(part.source.kind == "dcp" for part in models)
    lines = [
        *subject.header(needs, AVERAGES, doubts=_doubts(models)),
        *loading.preamble(models, ["import copy"] if in_place else []),
        *subject.path_list(),
    ]
    for part in models:
        state = f"copy.deepcopy({part.state})" if in_place else part.state
        lines += mean_of(loading.read([part], "path"), state)
        lines += loading.load(part, models) if part.whole else []
        lines += [*loading.assign(part, "mean"), f"{part.name}.eval()"]
    return [*lines, "", COMPARE, *evaluation.lines]


def mean_of(reading: Sequence[str], state: str) -> list[str]:
    """Returns code that averages the weights of the checkpoints in `paths` into `mean`.

    `reading` is the code that reads one, and `state` the expression for its state dict. Values that
    are not floating-point tensors are taken from the last one.
    """
    return [
        "states = []",
        "for path in paths:",
        *(f"    {line}" for line in reading),
        f"    states.append({state})",
        "mean = {",
        "    name: sum(state[name].double() for state in states) / len(states)",
        "    if torch.is_tensor(last) and last.is_floating_point() else last",
        "    for name, last in states[-1].items()",
        "}",
    ]


def change_of_rate(
    subject: Subject[object],
    optimizers: Sequence[str] = ("optimizer",),
    scheduler: str = "scheduler",
) -> list[str]:
    """Returns commented-out code that gives the named optimizers a new learning rate on resuming.

    It is empty unless a check found something wrong with the run's learning rate.
    """
    groups = " + ".join(f"{name}.param_groups" for name in optimizers)
    return subject.change_of_rate(
        [
            f"for group in {groups}:",
            '    group["lr"] = group["initial_lr"] = new_rate',
            f"{scheduler} = new_scheduler({optimizers[0]})  # If you use one. It starts over.",
        ]
    )


def _models(subject: Subject[object], parts: Sequence[Part]) -> list[Part]:
    """Returns those of the parts that are models. Raises SnippetError if there is none."""
    if models := [part for part in parts if part.role == "model"]:
        return models
    raise SnippetError(f"No model's weights were found in {subject.path}.")


def _needs(parts: Sequence[Part]) -> list[str]:
    """Lists the variables and classes that a user must define before running the loading code."""
    needs = []
    for part in parts:
        remarks = [
            part.remark,
            "with its PEFT adapter" if part.adapter else "",
            "without DDP or torch.compile around it" if part.prefix and not part.remark else "",
            "the object whose state_dict was saved" if part.role == "average" else "",
        ]
        if part.into_own or not part.whole:
            remark = ", ".join(filter(None, remarks))
            needs.append(f"{part.name} ({remark})" if remark else part.name)
    classes = (identifier(name) for source in by_source(parts) for name in source.classes)
    return [*needs, *dict.fromkeys(classes)]


def _doubts(parts: Sequence[Part]) -> list[str]:
    """Returns sentences on why these parts may not give the weights that were validated."""
    doubts = [part.doubt for part in parts if part.doubt]
    for part in parts:
        if part.half:
            doubts.append(
                f"The weights are stored as {part.half}, so if they were trained in float32 the "
                "score may differ a little."
            )
        if part.half and part.whole and not part.into_own:
            doubts.append(f"If they were trained in {part.half}, leave out .float().")
    return list(dict.fromkeys(doubts))


def _which_was_validated(subject: Subject[object], parts: Sequence[Part]) -> list[str]:
    """Returns a warning if the log does not say whether the model or its EMA was scored."""
    names = [*(part.name for part in parts), *filter(names_an_average, _unused_entries(parts))]
    if subject.validated or subject.value is None:
        return []
    if len(names) < 2 or not any(map(names_an_average, names)):
        return []
    return [
        f"The log does not say which of {listed(names)} gave that score. "
        "Pass validated= to log_checkpoint to record it."
    ]


def _unused_entries(parts: Sequence[Part]) -> list[str]:
    """Returns the checkpoint's top-level dict keys from which none of these objects is loaded."""
    return [
        entry
        for source, own in by_source(parts).items()
        for entry in source.entries
        if not any(part.keys and part.keys[0] == entry for part in own)
    ]


def _left_out(parts: Sequence[Part]) -> list[str]:
    """Returns a comment that names what was saved and is not loaded, such as a random state."""
    left = ", ".join(map(literal, _unused_entries(parts)))
    return comment(f"Also saved, and not loaded here: {left}") if left else []


def _load_all(parts: Sequence[Part]) -> list[str]:
    """Returns code that reads each file once, and loads its objects into their variables."""
    lines = []
    for source, own in by_source(parts).items():
        lines += loading.read(own, literal(source.path))
        for part in own:
            if part.keys is None and part.role == "optimizer":
                lines += [
                    f'if "param_groups" not in {part.stored}:',
                    f"    raise ValueError({literal(_NO_OPTIMIZER)})",
                ]
            lines += loading.load(part, parts)
    return lines


def _scheduler_apart(
    parts: Sequence[Part], logged: Mapping[str, object] | None
) -> tuple[list[str], list[str]]:
    """Returns the needed variables and the code to resume a scheduler that may not be saved.

    The code searches the file for it, restores the `logged` state, or says that the schedule starts
    over. Both lists are empty if the scheduler is among `parts`.
    """
    if any(part.role == "scheduler" for part in parts):
        return [], []
    if any(part.keys is None and part.role == "optimizer" for part in parts):
        return ["scheduler (if the file has one)"], [
            f"for key in {literal(USUAL_KEYS['scheduler'])}:",
            "    if key in checkpoint:",
            "        scheduler.load_state_dict(find(checkpoint, [key]))",
        ]
    if logged is None:
        return [], ["# No scheduler's state was saved. If you use a scheduler, it starts over."]
    if not logged:
        return [], ["# The scheduler's state was not saved, so the schedule starts over."]
    return ["scheduler"], [
        "# The scheduler's state was not saved. This is what it was:",
        "scheduler.load_state_dict({",
        *(f"    {literal(key)}: {literal(value)}," for key, value in logged.items()),
        "})",
    ]
