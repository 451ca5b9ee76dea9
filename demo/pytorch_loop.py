"""Fine-tunes in a plain PyTorch loop, with two parameter groups and one checkpoint file."""

import argparse
from pathlib import Path

import torch
from torch import nn

from tb_lr_plugin import Recorder, load

EPOCHS, BATCHES, BATCH_SIZE, FEATURES = 15, 8, 16, 20


def make_data(count):
    """Few and noisy examples, so that the network overfits before its last epoch."""
    x = torch.randn(count, FEATURES)
    return x, (x[:, 0] + x[:, 1] + torch.randn(count) > 0).long()


def main(log_dir):
    torch.manual_seed(0)
    (x, y), (x_val, y_val) = make_data(BATCHES * BATCH_SIZE), make_data(1000)
    backbone, head = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU()), nn.Linear(64, 2)
    model = nn.Sequential(backbone, head)
    optimizer = torch.optim.AdamW(
        [
            {"params": backbone.parameters(), "name": "backbone"},
            {"params": head.parameters(), "name": "head"},
        ]
    )
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, [3e-3, 1e-2], EPOCHS * BATCHES)

    with Recorder(log_dir) as recorder:
        recorder.watch(optimizer, scheduler)
        for epoch in range(1, EPOCHS + 1):
            for batch in torch.randperm(len(x)).split(BATCH_SIZE):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                optimizer.step()
                scheduler.step()

            with torch.no_grad():
                loss = nn.functional.cross_entropy(model(x), y)
                val_loss = nn.functional.cross_entropy(model(x_val), y_val)
            recorder.log_metrics({"loss": loss, "val_loss": val_loss}, epoch=epoch)
            parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
            torch.save({key: part.state_dict() for key, part in parts.items()}, log_dir / "last.pt")
            recorder.log_checkpoint(log_dir / "last.pt")
            print(f"epoch {epoch:2}: val_loss {val_loss:.4f}")

    print(f"\n{load(log_dir).best().checkpoint.snippet()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", type=Path, default="runs/pytorch", help="the run's folder")
    main(parser.parse_args().log_dir)
