"""Runs a range test of a torch model. The trainers' range tests use parts of it too."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from tb_lr_plugin._frameworks import rate_finder
from tb_lr_plugin._frameworks.rate_finder import Ramp
from tb_lr_plugin._frameworks.snapshot import Snapshot
from tb_lr_plugin._frameworks.torch import optimizers, private, sharding
from tb_lr_plugin._frameworks.torch.protocols import ParamGroup, TorchOptimizer

#: What this module tests, in the words of an error message.
TAKES = "a torch Module"


def run(
    model: torch.nn.Module,
    data: Iterable[Any] | None,
    ramp: Ramp,
    snapshot: Snapshot,
    *,
    optimizer: TorchOptimizer | None = None,
    loss: Callable[[Any], torch.Tensor] | None = None,
    accumulation: int = 1,
    scaler: torch.amp.GradScaler | None = None,
) -> None:
    """Runs a learning-rate range test: trains a torch model at `ramp`'s rising rates.

    `loss` maps a batch to its loss. `snapshot` is told what to restore afterwards.
    """
    if isinstance(optimizer, list | tuple | dict):
        raise ValueError(rate_finder.SEVERAL_OPTIMIZERS.format(f"{len(optimizer)} optimizers"))
    is_optimizer = hasattr(optimizer, "param_groups")
    if data is None or optimizer is None or not is_optimizer or not callable(loss):
        raise TypeError(
            "A torch model needs batches, its optimizer and a function from a batch to its loss: "
            "find_learning_rate(model, loader, optimizer=optimizer, loss=lambda batch: ...)."
        )
    keep(snapshot, model, loss, scaler)
    snapshot.keep_data(data)
    # Accelerate's wrapper would skip updates by its own count of accumulated batches.
    optimizer = optimizers.unwrap(optimizer)
    trained = set(map(id, optimizers.tensors(optimizer)))
    if trained.isdisjoint(map(id, model.parameters())):
        raise ValueError("The optimizer has none of the model's weights. Is it an earlier model's?")
    updates = RampedOptimizer(optimizer, ramp, snapshot, scaler)
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    batches = rate_finder.endless(lambda: data)
    if not model.training:  # Otherwise, layers that the user has put in eval mode stay there.
        model.train()
    getattr(optimizer, "train", lambda: None)()  # A schedule-free optimizer has modes too.
    with torch.enable_grad():
        while not ramp.done:
            # Gradients that the user has left are reused, so that no second set is allocated.
            optimizer.zero_grad(set_to_none=False)
            total = 0.0
            for _ in range(accumulation):
                part = _scalar(loss(next(batches))) / accumulation
                scaler.scale(part).backward()
                total += part.item()
            scaler.step(optimizer)
            scaler.update()
            updates.note(total)


class RampedOptimizer:
    """Makes an optimizer update at a range test's rates, with our recording hooks taken off."""

    def __init__(
        self,
        optimizer: TorchOptimizer,
        ramp: Ramp,
        snapshot: Snapshot,
        scaler: torch.amp.GradScaler | None,
    ) -> None:
        groups = optimizer.param_groups
        if any(_finds_its_own_rate(group) for group in groups):
            raise ValueError(
                f"This {type(optimizer).__name__} works out its own step size, so it has no rate "
                "for a range test to find."
            )
        self._ramp, self._scaler = ramp, scaler
        self._scale = scaler.get_scale() if scaler else 1.0
        # A scheduler may have set `lr` to 0 for its warm-up.
        rates = [float(group["initial_lr" if "initial_lr" in group else "lr"]) for group in groups]
        self._ratios = rate_finder.ratios(
            rates, [optimizers.weight_count(group) for group in groups]
        )
        ramp.momentum = any(map(_has_momentum, groups))
        layers = optimizers.layers(optimizer)
        for layer in layers:
            snapshot.keep(layer)
        for layer in filter(private.takes_step_hooks, layers):
            private.remove_step_hooks(layer, _is_ours)
        # As a hook it comes after whatever else sets the rate. The snapshot takes it off again.
        layers[-1].register_step_pre_hook(self._set_rates)

    def note(self, loss: float) -> None:
        """Tells the ramp the loss of the update just made, and whether loss scaling skipped it.

        A scaler lowers its scale exactly when it has skipped an update.
        """
        before, self._scale = self._scale, self._scaler.get_scale() if self._scaler else 1.0
        self._ramp.add(loss, skipped=self._scale < before)

    def _set_rates(self, optimizer: TorchOptimizer, *_: object) -> None:
        """Sets each group's `lr` to the range test's current rate, times the group's own ratio."""
        for group, ratio in zip(optimizer.param_groups, self._ratios, strict=False):
            group["lr"] = self._ramp.rate * ratio


def keep(snapshot: Snapshot, *objects: object) -> None:
    """Has `snapshot` remember `objects` and torch's random state, to restore them on exit.

    Tensors are copied to the host's memory. Raises ValueError in a job of several processes.
    """
    if sharding.world_size() > 1:
        raise ValueError(rate_finder.SEVERAL_PROCESSES)
    teach(snapshot)
    for each in objects:
        snapshot.keep(each)


def teach(snapshot: Snapshot) -> None:
    """Tells `snapshot` how to save and restore torch's types, and saves torch's random state."""
    opened = torch.nn.Module, torch.optim.Optimizer, torch.amp.GradScaler
    snapshot.keepers.update(dict.fromkeys(opened, Snapshot.keep_attributes))
    snapshot.keepers[torch.Tensor] = _keep_tensor
    snapshot.keepers[torch.utils.data.DataLoader] = _keep_loader
    snapshot.generators[torch.Generator] = torch.Generator.get_state, torch.Generator.set_state
    snapshot.keep(torch.default_generator)
    if torch.cuda.is_available():
        snapshot.keep_state(torch.cuda.get_rng_state_all, torch.cuda.set_rng_state_all)
    if torch.backends.mps.is_available():
        snapshot.keep_state(torch.mps.get_rng_state, torch.mps.set_rng_state)


def _keep_loader(snapshot: Snapshot, loader: torch.utils.data.DataLoader) -> None:
    """Has `snapshot` restore a DataLoader's shuffling state, and sets its workers aside."""
    snapshot.keep_surface(loader)
    # Persistent workers have generators of their own, so the test starts others.
    private.detach_workers(loader)


def _keep_tensor(snapshot: Snapshot, tensor: torch.Tensor) -> None:
    """Has the snapshot put back a tensor's values, device, type and gradient."""
    if torch.nn.parameter.is_lazy(tensor):
        raise ValueError(
            "The model has lazy layers with no weights yet. Run one batch through it first."
        )
    if tensor.is_meta or tensor.is_inference():
        return  # Neither has values that training could change.
    saved, device = tensor.detach().to("cpu", copy=True), tensor.device
    grad = tensor.grad if tensor.is_leaf else None
    trained = tensor.requires_grad

    def put_back() -> None:
        # A trainer may have moved it or changed its type, and an expanded one takes no copy.
        same = (tensor.device, tensor.dtype, tensor.shape) == (device, saved.dtype, saved.shape)
        if same and tensor.layout is torch.strided and 0 not in tensor.stride():
            tensor.data.copy_(saved)
        else:
            tensor.data = saved.to(device)
        if tensor.is_leaf:
            tensor.requires_grad_(trained).grad = grad

    snapshot.on_exit(put_back)
    snapshot.keep(grad)


def _is_ours(hook: object) -> bool:
    """Whether a step hook is one that this package has registered."""
    return str(getattr(hook, "__module__", "")).startswith("tb_lr_plugin.")


def _finds_its_own_rate(group: ParamGroup) -> bool:
    """Whether a group's optimizer chooses its step size itself, and so has no rate to test."""
    rule = optimizers.rule_for(group)
    return not (rule.before or rule.after) or optimizers.estimates_step_size(group)


def _has_momentum(group: ParamGroup) -> bool:
    """Whether a parameter group has a nonzero momentum or first beta."""
    return bool(group.get("momentum") or group.get("beta1") or group.get("betas", [0])[0])


def _scalar(loss: torch.Tensor) -> torch.Tensor:
    """Returns the loss, or raises TypeError unless it is a scalar tensor that has a gradient."""
    if not (torch.is_tensor(loss) and loss.numel() == 1 and loss.requires_grad):
        got = f"a tensor of shape {tuple(loss.shape)}" if torch.is_tensor(loss) else repr(loss)
        raise TypeError(f"loss(batch) must give a scalar tensor that has a gradient, not {got}.")
    return loss
