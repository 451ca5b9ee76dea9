"""A user's own training code. It does not import us, so that a snippet's process can use it."""

import torch

EPOCHS = 8
_data = torch.Generator().manual_seed(0)
X, X_VAL = torch.randn(24, 6, generator=_data), torch.randn(64, 6, generator=_data)
Y, Y_VAL = X[:, :1] + torch.randn(24, 1, generator=_data), X_VAL[:, :1]


def network(seed=0):
    torch.manual_seed(seed)
    layers = torch.nn.Linear(6, 16), torch.nn.BatchNorm1d(16), torch.nn.Tanh()
    return torch.nn.Sequential(*layers, torch.nn.Linear(16, 1))


def build(seed=0):
    model = network(seed)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    return model, optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5 * EPOCHS)


def train_epoch(model, optimizer, scheduler):
    """Returns the rates that the optimizer held."""
    model.train()
    rates = []
    for x, y in zip(X.split(8), Y.split(8), strict=True):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates


def val_loss(model):
    """It leaves the model's mode as it finds it."""
    with torch.no_grad():
        return torch.nn.functional.mse_loss(model(X_VAL), Y_VAL).item()


def weights(model):
    return [value.tolist() for value in model.state_dict().values()]


def mean_of(models_weights):
    """The oracle for an average. A counter keeps its last value."""
    stacks = [torch.tensor(alike) for alike in zip(*models_weights, strict=True)]
    return [stack.mean(0) if stack.is_floating_point() else stack[-1] for stack in stacks]


def assert_mean(found, models_weights):
    for one, expected in zip(found, mean_of(models_weights), strict=True):
        torch.testing.assert_close(torch.tensor(one), expected)
