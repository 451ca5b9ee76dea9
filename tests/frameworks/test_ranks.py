"""How ranks agree on a folder before they have joined. Each framework's own tests do the rest."""

import itertools
import socket

import torch.distributed

from tb_lr_plugin._frameworks import ranks


def test_under_torchrun_the_first_proposal_of_each_number_wins(monkeypatch):
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    agent = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach(), use_libuv=False
    )
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", str(agent.port))
    agreed = []
    for rank in (1, 0):
        monkeypatch.setattr(ranks, "_AGREEMENTS", itertools.count())
        agreed.append([ranks.agree_on(f"{name} of {rank}") for name in ("first", "second")])
    assert agreed == [["first of 1", "second of 1"]] * 2
