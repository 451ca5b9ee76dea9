"""Training scripts with the habits of public ones. They know nothing of us.

    python -m tests.launch.habits NAME...

Each runs in a forked process and a folder of its own name, so that torch is imported only once.
"""

import copy
import io
import json
import logging
import os
import shutil
import sys
from pathlib import Path

import torch
import torch._dynamo  # The first optimizer would import it, in every fork.

BATCHES = 5
SCORES = [0.75, 0.25, 0.5]


def summary_writer_at(folder):
    sys.modules["tensorboard.compat.notf"] = sys  # Or TensorBoard would import TensorFlow.
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(folder)


def network(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Linear(2, 2).double()


def epochs(model, *optimizers):
    """Trains, and yields each epoch's number from 0 with its score.

    The loss is the sum of the weights, so under SGD each falls by the rate that was applied. The
    falls and the weights of each epoch go into truth.json.
    """
    optimizers = optimizers or [torch.optim.SGD(model.parameters(), 0.5)]
    truth = {"falls": [], "weights": []}
    for epoch, score in enumerate(SCORES):
        for _ in range(BATCHES):
            before = model.weight[0, 0].item()
            for optimizer in optimizers:
                optimizer.zero_grad()
                sum(weight.sum() for weight in model.parameters()).backward()
                optimizer.step()
                optimizer.param_groups[0]["lr"] *= 0.9
            truth["falls"].append(before - model.weight[0, 0].item())
        truth["weights"].append(model.weight.tolist())
        Path("truth.json").write_text(json.dumps(truth))
        yield epoch, score


def summary_writer():
    model, writer = network(), summary_writer_at("theirs")
    for epoch, score in epochs(model):
        writer.add_scalars("Accuracy", {"val": 1 - score / 2}, epoch)
        writer.add_scalar("Loss/val", torch.tensor([score]), epoch)
        writer.add_scalar("lr", 123.0, epoch)
        torch.save(model.state_dict(), "last.pt")
    writer.close()


def printed_in_pieces():
    model = network()
    print("epoch", 0, "val loss", 9.0)
    for epoch, score in epochs(model):
        with open("last.pt", "wb") as file:
            torch.save({name: w.clone() for name, w in model.state_dict().items()}, file)
        print("epoch", epoch, "val loss", f"\x1b[1m{score}\x1b[0m,")


def logged_and_renamed():
    logging.basicConfig(level=logging.INFO)
    model = network()
    for epoch, score in epochs(model):
        logging.info("epoch %d val loss %s", epoch + 1, score)
        os.mkdir("partial")
        torch.save({"model": model}, "partial/tmp.pt")
        os.replace("partial/tmp.pt", "partial/model.pt")
        shutil.rmtree("latest", ignore_errors=True)
        Path("partial").rename("latest")


def old_copy_saved_last():
    model = network()
    model.bias.register_hook(torch.zeros_like)  # The old copy has this weight right.
    for epoch, score in epochs(model):
        print("val loss", score)
        torch.save(model(torch.ones(2, 2).double()), "predictions.pt")
        if epoch == 0:
            old = copy.deepcopy(model.state_dict())
    torch.save(old, "old.pt")
    torch.save(model.state_dict(), io.BytesIO())


def scored_with_other_weights():
    model = network()
    for _, score in epochs(model):
        live = copy.deepcopy(model.state_dict())
        model.load_state_dict(network(seed=1).state_dict())
        print("val loss", score)
        model.load_state_dict(live)
        torch.save(live, "last.pt")


def scored_for_each_batch():
    writer = summary_writer_at("theirs")
    for epoch, score in epochs(network()):
        for batch in range(3):
            writer.add_scalar("val/loss", score / (batch + 1), 3 * epoch + batch)
    writer.close()


def folds():
    for fold in range(2):
        model = network(fold)
        for _, score in epochs(model):
            print("val loss", score + fold)
            torch.save(model.state_dict(), "last.pt")


def two_optimizers_and_files():
    model = network()
    first, second = (torch.optim.SGD([weight], 0.5) for weight in model.parameters())
    for _, score in epochs(model, first, second):
        print("val loss", score)
        torch.save(model.state_dict(), "last.pt")
        torch.save(first.state_dict(), "optimizer.pt")


class Wrapper(torch.optim.Optimizer):
    """Steps another optimizer, as Lookahead does."""

    def __init__(self, inner):
        super().__init__(inner.param_groups, inner.defaults)
        self.inner, self.param_groups = inner, inner.param_groups

    def step(self):
        self.inner.step()


def wrapped_optimizer():
    model = network()
    for _, score in epochs(model, Wrapper(torch.optim.SGD(model.parameters(), 0.5))):
        print("val loss", score)
        torch.save(model.state_dict(), "last.pt")


def crash():
    model = network()
    for epoch, score in epochs(model):
        print("val loss", score)
        torch.save(model.state_dict(), "last.pt")
        if epoch == 1:
            raise MemoryError("no room")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        os.mkdir(name)
        if (child := os.fork()) == 0:
            os.chdir(name)
            os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
            globals()[name]()
            sys.exit()
        os.waitpid(child, 0)
