"""The HTTP routes: parse, delegate, respond. docs/http-api.md describes them."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, get_args

from msgspec.structs import replace
from tensorboard.backend import http_util
from werkzeug import Request, Response
from werkzeug.exceptions import BadRequest, HTTPException, MethodNotAllowed

from tb_lr_plugin._analysis import export
from tb_lr_plugin._analysis.best import NotFoundError, choose_metric, choose_mode
from tb_lr_plugin._analysis.model import Axis, RunData
from tb_lr_plugin._checkpoints.restorable import export_table
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._read.directory import LogDirectory
from tb_lr_plugin._server import answers, bundle, curves, encoding, schema
from tb_lr_plugin._server.overview import Overviews
from tb_lr_plugin._server.refresher import Refresher

#: The most pixels that a request may have its lines thinned for, which is more than a screen has.
MAX_WIDTH = 10_000

_Choice = TypeVar("_Choice", bound=str)
_logger = logging.getLogger("tb_lr_plugin")


class Routes:
    """The handlers of the tab's requests, over one log directory."""

    def __init__(self, roots: Mapping[str, str], checkpoint_dir: str | None) -> None:
        self._directory = LogDirectory(roots, checkpoint_dir)
        self._refresher = Refresher(self._directory)
        self._overviews = Overviews(next(iter(roots.values()), None))
        self._handlers: dict[str, Callable[[Request], Response]] = {
            "index.js": self._bundle,
            "runs": self._overview,
            "curves": self._curves,
            "checkpoint": self._checkpoint,
            "export": self._export,
        }

    def serve(self, route: str, environ: Any, start_response: Any) -> Iterable[bytes]:
        """Answers a WSGI request for a route. A failure becomes JSON with its cause."""
        request = Request(environ)
        try:
            if request.method not in ("GET", "HEAD"):
                raise MethodNotAllowed(description="Only GET is supported.")
            response = self._handlers[route](request)
        except HTTPException as error:
            response = _json(
                request, schema.Failure(error.description or error.name), error.code or 400
            )
        except NotFoundError as error:
            response = _json(request, schema.Failure(str(error)), 404)
        except Exception as error:
            _logger.exception("LR Curve could not answer %s", request.full_path)
            response = _json(request, schema.Failure(f"{type(error).__name__}: {error}"), 500)
        return response(environ, start_response)

    def _bundle(self, request: Request) -> Response:
        """Serves the tab's JavaScript. Raises NotFoundError if it has not been built."""
        return _respond(request, bundle.read("index.js"), "text/javascript")

    def _overview(self, request: Request) -> Response:
        """Rereads the logs, and serves the ranked list of runs, with progress if still loading."""
        brief = _choice(request, "brief", ("yes", "no")) == "yes"
        done = self._refresher.refresh()
        runs = self._runs(request)
        try:
            metric, mode = _metric_and_mode(request, runs)
        except NotFoundError:
            if done:
                raise
            runs, metric, mode = {}, None, None  # The run that has it may be still to come.
        read, total = self._directory.progress
        tests = self._directory.range_tests()
        overview = replace(
            self._overviews.of(runs.values(), metric, mode, tests, brief=brief, all_read=done),
            problems=list(self._directory.problems),
            passed_over=self._directory.passed_over,
            rate_tags=list(self._directory.rate_tags),
            loading=None if done else schema.Progress(read=read, total=total),
        )
        return _json(request, overview)

    def _curves(self, request: Request) -> Response:
        """Serves the chart data of the requested runs, axis and range, as JSON or in binary."""
        runs = self._runs(request)
        wanted = [_run(runs, name) for name in request.args.getlist("run")]
        if not wanted:
            raise BadRequest("The parameter 'run' is required.")
        axis: Axis = _choice(request, "x", get_args(Axis)) or "step"
        low, high = _number(request, "from", -math.inf), _number(request, "to", math.inf)
        width = _number(request, "width", 1000)
        if low > high:
            raise BadRequest(f"'from' ({low:g}) must not be above 'to' ({high:g}).")
        if not 1 <= width <= MAX_WIDTH:
            raise BadRequest(f"'width' must be from 1 to {MAX_WIDTH}, not {width:g}.")
        metric, mode = _metric_and_mode(request, runs)
        groups = request.args.getlist("group")
        checkpoints = _choice(request, "checkpoints", ("yes", "no")) != "no"
        smoothing, extra = _number(request, "smoothing", 0), request.args.get("extra") or None
        if not 0 <= smoothing < 1:
            raise BadRequest(f"'smoothing' must be at least 0 and below 1, not {smoothing:g}.")
        if extra:
            choose_metric(runs.values(), extra)
        view = curves.View(
            metric, mode, axis, low, high, int(width), groups, checkpoints, smoothing, extra
        )
        binary = _choice(request, "format", ("json", "columns")) == "columns"
        answer = schema.Curves([curves.of_run(run, view) for run in wanted])
        if binary:
            return _respond(request, encoding.to_columns(answer), "application/octet-stream")
        return _json(request, answer)

    def _checkpoint(self, request: Request) -> Response:
        """Serves one checkpoint's details and the code that restores it, given its run and id."""
        runs = self._runs(request)
        run, wanted = _run(runs, _required(request, "run")), _required(request, "id")
        metric, _ = _metric_and_mode(request, runs)
        if found := answers.saves(run).get(wanted):
            return _json(request, answers.checkpoint_detail(run, *found, metric))
        raise NotFoundError(f"The run {run.name!r} has no checkpoint {wanted!r}.")

    def _export(self, request: Request) -> Response:
        """Streams the data of the requested runs, or of all, as a CSV or JSON download."""
        form: export.Format = _choice(request, "format", get_args(export.Format)) or "csv"
        self._refresher.wait()
        runs = self._runs(request)
        wanted = [_run(runs, name) for name in dict.fromkeys(request.args.getlist("run") or runs)]
        # `http_util.Respond` would hold the whole body in memory.
        headers = {
            "Content-Disposition": f'attachment; filename="lr_curve.{form}"',
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        mimetype = "text/csv" if form == "csv" else "application/json"
        return Response(export_table(wanted, form), mimetype=mimetype, headers=headers)

    def _runs(self, request: Request) -> dict[str, RunData]:
        """Returns the runs by name, with any `rate` tag of the request as their learning rate."""
        self._refresher.ensure_loaded()
        return self._directory.runs(request.args.get("rate") or None)


def _json(request: Request, body: schema.Answer, code: int = 200) -> Response:
    """Returns an HTTP response with this body as JSON and this status code."""
    return _respond(request, encoding.to_json(body), "application/json", code)


def _respond(request: Request, body: bytes, content_type: str, code: int = 200) -> Response:
    """Returns an HTTP response with the headers and the compression that TensorBoard's own have."""
    response: Response = http_util.Respond(request, body, content_type, code=code)
    return response


def _run(runs: Mapping[str, RunData], name: str) -> RunData:
    """Returns the run of this name, or raises NotFoundError."""
    if name not in runs:
        raise NotFoundError.among("run", name, runs)
    return runs[name]


def _metric_and_mode(
    request: Request, runs: Mapping[str, RunData]
) -> tuple[str | None, Mode | None]:
    """Returns the metric that a request asks for and its "min" or "max", or else the defaults."""
    mode = _choice(request, "mode", get_args(Mode))
    metric = choose_metric(runs.values(), request.args.get("metric") or None)
    return metric, choose_mode(runs.values(), metric or "", mode)


def _required(request: Request, name: str) -> str:
    """Returns a query parameter's value, or raises BadRequest if it is absent."""
    if name not in request.args:
        raise BadRequest(f"The parameter {name!r} is required.")
    return request.args[name]


def _choice(request: Request, name: str, choices: tuple[_Choice, ...]) -> _Choice | None:
    """Returns a query parameter, or None if absent. Raises BadRequest unless among `choices`."""
    if not (value := request.args.get(name)):
        return None
    if value not in choices:
        raise BadRequest(f"{name!r} must be one of {', '.join(choices)}, not {value!r}.")
    return choices[choices.index(value)]


def _number(request: Request, name: str, default: float) -> float:
    """Returns a query parameter as a number, or `default`. Raises BadRequest unless finite."""
    if not request.args.get(name):
        return default
    value = request.args.get(name, math.nan, float)
    if not math.isfinite(value):
        raise BadRequest(f"{name!r} must be a finite number, not {request.args[name]!r}.")
    return value
