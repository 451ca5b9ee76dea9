"""What the module of a format provides, and what it says of a file."""

import contextlib
import functools
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from tb_lr_plugin._checkpoints.formats.subject import Subject


@dataclass(frozen=True)
class Description:
    """A checkpoint's path and detected format, with the metadata needed to load it."""

    #: What its loader takes: a TensorFlow prefix has no ".index", and shards have their index.
    path: str
    format: str
    #: The metadata as the log stores it, with the keys of `CheckpointFormat.details`.
    details: dict[str, Any] = field(default_factory=dict)


class SnippetWriter(Protocol):
    """The interface of a format's generator of Python code that loads its checkpoints.

    Each method returns the lines of the code, or raises SnippetError.
    """

    def restore(self, subject: Subject[Any]) -> list[str]:
        """Returns Python code that loads the checkpoint's weights."""

    def resume(self, subject: Subject[Any]) -> list[str]:
        """Returns Python code that carries on training from the checkpoint."""

    def average(self, subject: Subject[Any]) -> list[str]:
        """Returns Python code that averages the weights with those of nearby checkpoints."""


@dataclass(frozen=True)
class CheckpointFormat:
    """One checkpoint format: how to detect it, the type of its metadata, and its code generator."""

    writer: SnippetWriter
    #: A TypedDict in which every key is optional.
    details: type
    #: A pattern that is found in the paths which imply this format.
    pattern: str | None = None
    #: Looks at a local path, given the format that its name implies. It returns None, at next to
    #: no cost, for another format's files, and may raise for a damaged one.
    recognise: Callable[[str, str], Description | None] | None = None
    #: See `formats.holds_weights`.
    holds_weights: Callable[[Any, str], bool] = lambda details, name: True

    def checked(self, stored: Mapping[str, Any]) -> Any:
        """Returns a checkpoint's logged metadata, without unknown or wrongly typed keys."""
        details = {}
        for key, kind in _fields(self.details).items():
            if key in stored:
                with contextlib.suppress(msgspec.ValidationError):
                    details[key] = msgspec.convert(stored[key], kind)
        return details


_fields = functools.cache(typing.get_type_hints)
