"""What TensorBoard sees of the plugin. The rest is loaded when someone opens the tab."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from tensorboard.plugins import base_plugin

if TYPE_CHECKING:
    from tb_lr_plugin._server.routes import Routes

ROUTES = ("index.js", "runs", "curves", "checkpoint", "export")
#: TensorBoard's frame imports this path relative to its `<base>`, which is our routes' folder.
#: WebKit ignores that, and starts from /data/. From there the same path leads to "index.js".
MODULE_PATH = "/plugin/lr_curve/index.js"


class Plugin(base_plugin.TBPlugin):
    """The LR Curve tab, as TensorBoard sees it. It builds its routes at the first request."""

    plugin_name = "lr_curve"

    def __init__(self, context: Any) -> None:
        spec = getattr(context.flags, "logdir_spec", None)
        self._roots = parse_spec(spec) if spec else {"": context.logdir} if context.logdir else {}
        self._checkpoint_dir = getattr(context.flags, "lr_curve_checkpoint_dir", None)
        self._routes: Routes | None = None
        self._lock = threading.Lock()

    def is_active(self) -> bool:
        """Returns True, so that TensorBoard always shows the tab, even with no logs."""
        # Finding out would mean reading the logs, and the empty tab tells how to begin.
        return True

    def frontend_metadata(self) -> Any:
        """Tells TensorBoard the tab's name and the path of its JavaScript module."""
        return base_plugin.FrontendMetadata(es_module_path=MODULE_PATH, tab_name="LR Curve")

    def get_plugin_apps(self) -> dict[str, Callable[..., Iterable[bytes]]]:
        """Returns the WSGI handler of each of the plugin's URL paths."""
        routes = {f"/{route}": route for route in ROUTES} | {MODULE_PATH: "index.js"}
        return {path: partial(self._serve, route) for path, route in routes.items()}

    def _serve(self, route: str, environ: Any, start_response: Any) -> Iterable[bytes]:
        """Passes a WSGI request to its route's handler, creating the handlers on first use."""
        with self._lock:
            if self._routes is None:
                from tb_lr_plugin._server.routes import Routes

                self._routes = Routes(self._roots, self._checkpoint_dir)
        return self._routes.serve(route, environ, start_response)


def parse_spec(spec: str) -> dict[str, str]:
    """Returns the folders of `--logdir_spec name:path,path`, by the prefix of their runs."""
    roots: dict[str, str] = {}
    items = [item for item in spec.split(",") if item]
    for item in items:
        is_path = re.match(r"[a-zA-Z][\w+.-]*://|/", item) or os.path.splitdrive(item)[0]
        name, path = item.split(":", 1) if ":" in item and not is_path else ("", item)
        if not name and len(items) > 1:
            name = os.path.basename(path.rstrip("/")) or path
        roots[path if name in roots else name] = path
    return roots
