"""How each way of using us spells an option, for the sentences that say what to type."""

from enum import Enum
from typing import Literal

#: The options that advice names, as the Python API calls them.
Option = Literal["checkpoint_dir", "mode"]


class Interface(Enum):
    """Where the user reads a sentence: in Python, from `tb-lr`, or in TensorBoard's tab."""

    PYTHON = "python"
    CLI = "cli"
    TAB = "tab"

    def spell(self, option: Option) -> str:
        """Returns what the user types here for an option, such as "--checkpoint-dir"."""
        if self is Interface.CLI:
            return f"--{option.replace('_', '-')}"
        return f"--lr_curve_{option}" if self is Interface.TAB else option
