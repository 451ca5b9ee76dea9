"""Tells whether every rank's part of a sharded save is there, from its files alone."""

import os
import re

from tb_lr_plugin._checkpoints.formats.torch_folders import dcp_index

_OF_ZERO = re.compile(r"(bf16_)?zero_pp_rank_\d+_mp_rank_\d+_optim_states\.pt")


def lacking(path: str, ranks: int, may_have_failed: bool = False) -> list[str] | None:
    """Names the files of a sharded save that are absent or cut short; None if not sharded.

    Args:
        ranks: How many processes saved it.
        may_have_failed: The save may have stopped halfway through writing over an earlier one.
    """
    if not os.path.isdir(path):
        return None
    inner = sorted(entry.name for entry in os.scandir(path) if entry.is_dir())
    inner = [name for name in inner if os.access(os.path.join(path, name), os.R_OK)]
    verdicts = {
        prefix: verdict
        for prefix in ("", *(f"{name}/" for name in inner))
        if (verdict := _lacking_in(os.path.join(path, prefix), ranks, may_have_failed)) is not None
    }
    if not verdicts:
        return None
    return [prefix + part for prefix, parts in verdicts.items() for part in parts]


def _lacking_in(folder: str, ranks: int, may_have_failed: bool) -> list[str] | None:
    """Names the shards that one folder lacks, without its subfolders; None if not sharded."""
    files = {entry.name: entry for entry in os.scandir(folder) if entry.is_file()}
    if index := dcp_index.read(folder):
        stats = {name: files[name].stat() for name in index.shards if name in files}
        listed_at = files[dcp_index.INDEX].stat().st_mtime_ns
        if may_have_failed and any(stat.st_mtime_ns > listed_at for stat in stats.values()):
            return [dcp_index.INDEX]
        shards = sorted(index.shards.items())
        return [name for name, size in shards if name not in stats or stats[name].st_size < size]
    if any(name.endswith(dcp_index.SUFFIX) for name in files):
        return [dcp_index.INDEX]
    # DeepSpeed has no index. Each rank writes one such file, and a barrier ends the save.
    if seen := sum(bool(_OF_ZERO.fullmatch(name)) for name in files):
        return [f"*_optim_states.pt of {ranks - seen} of the {ranks} ranks"] if seen < ranks else []
    return None
