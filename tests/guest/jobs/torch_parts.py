"""What the jobs on torch share: the model, the data, and the probes on tensors."""

import torch

from tests.guest.user import BALLAST, BATCHES, probe

_READS = "item tolist numpy cpu to __float__ __int__ __bool__ __array__"


class OnDevice(torch.Tensor):
    """A tensor that claims to be on an accelerator, where each read waits for the device."""

    device, is_mps, is_cpu = torch.device("mps", 0), True, False
    user = None

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        result = super().__torch_function__(function, types, args, kwargs)
        if name not in _READS.split():
            return result
        cls.user.waited()
        return result.as_subclass(torch.Tensor) if isinstance(result, cls) else result


def watch_tensors(user):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    OnDevice.user = user
    probe(torch.Tensor, f"{_READS} clone detach reshape __getitem__", user.touched)
    probe(torch, "stack cat", user.touched)


class Network(torch.nn.Module):
    """It has dropout, so one random number that somebody else draws changes its weights."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
        self.register_buffer("ballast", torch.zeros(BALLAST))

    def forward(self, inputs):
        return (self.layers(inputs).float() - 1).square().mean()


def examples():
    return list(torch.randn(BATCHES, 4))


def loader(user, **options):
    if user.habits.spawned_workers:
        options |= {"num_workers": 1, "multiprocessing_context": "spawn"}
        options |= {"persistent_workers": True}
    return torch.utils.data.DataLoader(examples(), shuffle=True, **options)


def note_weights(user, model):
    user.note_weights(weight.detach().numpy() for weight in model.parameters())
