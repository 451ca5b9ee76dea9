"""Writes tables for tests."""

import json

#: The best is the second epoch's, 1.125.
CLEAN = """\
epoch,step,lr,loss,val_loss
1,500,0.001,2.345,1.875
2,1000,0.0005,1.25,1.125
3,1500,1e-05,0.875,1.5
"""


def write(path, text, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, encoding="utf-8", newline="") as file:
        file.write(text)
    return path


def as_csv(rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([str(row.get(column, "")) for column in columns] for row in rows)]
    return "".join(",".join(line) + "\n" for line in lines)


def as_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def trainer_states(folder, losses, rate=5e-5):
    """A checkpoint of Hugging Face's Trainer for each evaluation, 100 steps apart."""
    history = []
    for epoch, loss in enumerate(losses, 1):
        at = {"epoch": float(epoch), "step": epoch * 100}
        history += [{**at, "learning_rate": rate / epoch, "loss": 1 / epoch}]
        history += [{**at, "eval_loss": loss, "eval_runtime": 1.0}]
        state = json.dumps({"global_step": at["step"], "log_history": history}, indent=2)
        write(folder / f"checkpoint-{at['step']}" / "trainer_state.json", state)
