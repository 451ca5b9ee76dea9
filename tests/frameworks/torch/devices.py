"""A spy on what would make a thread wait for a device. The tests have only a CPU."""

import sys
import threading

import torch

_READS = ("item", "tolist", "cpu", "numpy", "__float__", "__int__", "__bool__", "__array__")


class Reads:
    """The reads of any tensor that our package makes, each as (thread, method)."""

    def __init__(self, monkeypatch):
        self.made = []
        for name in _READS:
            monkeypatch.setattr(torch.Tensor, name, self._noting(name))

    def __len__(self):
        return len(self.made)

    def threads(self):
        return {thread for thread, _ in self.made}

    def _noting(self, name):
        read = getattr(torch.Tensor, name)

        def noted(tensor, *arguments, **options):
            if sys._getframe(1).f_globals["__name__"].startswith("tb_lr_plugin."):
                self.made.append((threading.current_thread(), name))
            return read(tensor, *arguments, **options)

        return noted
