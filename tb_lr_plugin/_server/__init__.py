"""The TensorBoard plugin. TensorBoard imports this at every start, so it imports nearly nothing."""

from __future__ import annotations

import argparse
from typing import Any

from tensorboard.plugins import base_plugin


class Loader(base_plugin.TBLoader):
    """The entry point through which TensorBoard adds our flag and loads the plugin."""

    def define_flags(self, parser: argparse.ArgumentParser) -> None:
        """Adds `--lr_curve_checkpoint_dir` to TensorBoard's command line."""
        parser.add_argument_group("LR Curve plugin").add_argument(
            "--lr_curve_checkpoint_dir",
            metavar="PATH",
            help="One more place where the LR Curve tab looks for checkpoints.",
        )

    def load(self, context: Any) -> Any:
        """Imports the plugin, and returns an instance of it for TensorBoard."""
        # An import error here costs only our tab; above, it would stop all of TensorBoard.
        from tb_lr_plugin._server.plugin import Plugin

        return Plugin(context)
