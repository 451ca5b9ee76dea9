"""The small decisions of wording that messages share. Any layer may import it."""

from collections.abc import Iterable


def epoch_or_step(epoch: int | None, step: int) -> str:
    """Returns "epoch 3" where the epoch is known, and else "step 1,200"."""
    return f"step {step:,}" if epoch is None else f"epoch {epoch}"


def counted(count: int, noun: str) -> str:
    """Returns "1 run" or "1,200 runs". The noun's plural must end in a plain "s"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], most: int | None = None) -> str:
    """Returns "a, b and c", or "a, b and 5 more" where there are more than `most` items."""
    named = list(items)
    if most is not None and len(named) > most:
        named[most:] = [f"{len(named) - most:,} more"]
    return " and ".join(filter(None, [", ".join(named[:-1]), *named[-1:]]))


def printable(text: str) -> str:
    """Escapes control characters, so that text from a log cannot end a line or steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
