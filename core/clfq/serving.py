"""A model over HTTP. It takes the usual requests of MLflow's own server, and plainer ones."""

import json
import shlex
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import uvicorn
from pydantic_core import from_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from clfq import text
from clfq.cluster.home import LOOPBACK, bracketed
from clfq.errors import BadInput
from clfq.ml.bundle import read_config
from clfq.ml.classifier import Classifier
from clfq.ml.tables.columns import Column, columns_of
from clfq.ml.tables.names import FEATURES
from clfq.ml.tables.spelling import CLOCK, SCALES, clock
from clfq.reporter import Reporter

_MAX_REQUEST_BYTES = 100_000_000
_WRAPPERS = ("dataframe_records", "inputs", "instances")


def serve(name: str, files: Mapping[str, bytes], held: socket.socket, reporter: Reporter) -> None:
    host, port = held.getsockname()[:2]
    # asyncio sets this only on sockets that it made. Without it, each answer waits 40 ms.
    held.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    service = _Service(files, f"http://{bracketed(host)}:{port}/invocations", reporter)
    routes = [
        Route("/invocations", service.answer, methods=["POST"]),
        *(Route(path, service.explain) for path in ("/", "/invocations")),
        *(Route(path, lambda _: PlainTextResponse("ok\n")) for path in ("/ping", "/health")),
    ]
    if host != LOOPBACK:
        reporter.note("This server has no password: whoever can reach it can use the model.")
    reporter.note(f"Serving {name}, until it is stopped. {service.usage}")
    app = Starlette(
        routes=routes, exception_handlers={404: service.explain}, max_body_size=_MAX_REQUEST_BYTES
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="error")).run([held])
    reporter.note("\nThe server has stopped.")


class _JsonLine(JSONResponse):
    def render(self, content: Any) -> bytes:
        """After curl, the prompt starts a line of its own."""
        return super().render(content) + b"\n"


class _Service:
    def __init__(self, files: Mapping[str, bytes], url: str, reporter: Reporter) -> None:
        self._reporter = reporter
        self._model, self._turn = Classifier(files, served=True), threading.Lock()
        self._columns = [
            c for c in columns_of(read_config(files).get("columns", ())) if c.kind in FEATURES
        ]
        self.usage = f"To call the model:\n  curl {url} {self._example()}"

    def _example(self) -> str:
        if not self._columns:
            return "-F image=@photo.jpg"
        row = json.dumps({c.name: _typical(c) for c in self._columns}, ensure_ascii=False)
        return "-d " + shlex.quote(row if len(self._columns) <= 30 else '{"COLUMN": VALUE, ...}')

    async def explain(self, request: Request, unknown: Exception | None = None) -> Response:
        if unknown:
            self._log(f"nothing at {request.url.path}")
            return _JsonLine({"error": "There is nothing at this path. Post to /invocations."}, 404)
        return PlainTextResponse(f"{self.usage}\n")

    async def answer(self, request: Request) -> Response:
        kind, start = request.headers.get("content-type", ""), datetime.now()
        try:
            if not self._columns and kind.startswith("multipart/"):
                answers = await self._for_files(request)
            else:
                inputs = self._inputs(await request.body(), kind)
                answers = await run_in_threadpool(self._predict, inputs)
        except BadInput as refusal:
            self._log(f"refused: {refusal}")
            return _JsonLine({"error": str(refusal)}, 400)
        done = text.count(len(answers), "row" if self._columns else "image")
        took = (datetime.now() - start) // timedelta(milliseconds=1)
        errors = [answer["error"] for answer in answers if answer["error"]]
        failed = f"; {len(errors):,} could not be read: {text.some(errors, 1)}" * bool(errors)
        self._log(f"{done} in {took:,} ms{failed}")
        return _JsonLine({"predictions": answers})

    def _log(self, words: str) -> None:
        """One line, whatever the caller's text in it holds."""
        self._reporter.note(f"{datetime.now():%H:%M:%S}  {' '.join(words.split())}")

    async def _for_files(self, request: Request) -> list[dict[str, Any]]:
        async with request.form() as form:
            files = [part for _, part in form.multi_items() if not isinstance(part, str)]
            if not files:
                raise BadInput("The form has no file. With curl, write -F image=@photo.jpg")
            answers = await run_in_threadpool(self._predict, [await f.read() for f in files])
        return [{"path": f.filename} | answer for f, answer in zip(files, answers, strict=True)]

    def _inputs(self, body: bytes, kind: str) -> list[Any]:
        like_json = body.lstrip().startswith((b"{", b"["))
        if not self._columns and body and not like_json:
            if "urlencoded" in kind and not {0, 10} & set(body[:4096]):  # what curl's -d removes
                raise BadInput("curl's -d drops bytes from an image. Write -F image=@photo.jpg")
            return [body]
        advice = (
            "This model takes rows. Send JSON: an object with a key for each column, or a list."
            if self._columns
            else 'Send an image as the body, or as a form\'s file, or {"inputs": ["BASE64", ...]}.'
        )
        try:
            sent = from_json(body)
        except ValueError as error:
            if like_json:
                raise BadInput(f"The JSON is faulty: {error}. {advice}") from None
            batch = " For a whole CSV or workbook, use `clfq submit predict`." * bool(self._columns)
            raise BadInput(advice + batch) from None
        with suppress(ValueError, TypeError, KeyError):
            inputs = _unwrapped(sent)
            if all(isinstance(one, dict if self._columns else str) for one in inputs):
                return inputs
        raise BadInput(advice)

    def _predict(self, inputs: list[Any]) -> list[dict[str, Any]]:
        with self._turn:  # one request already uses every core
            return self._model.records(inputs) if inputs else []


def _unwrapped(sent: Any) -> list[Any]:
    if isinstance(sent, dict) and (split := sent.get("dataframe_split")):
        return [dict(zip(split["columns"], row, strict=True)) for row in split["data"]]
    if isinstance(sent, dict) and len(sent.keys() - {"params"}) == 1:
        sent = next((sent[key] for key in _WRAPPERS if key in sent), sent)
    if isinstance(sent, dict) and sent and all(isinstance(cells, list) for cells in sent.values()):
        return [dict(zip(sent, row, strict=True)) for row in zip(*sent.values(), strict=True)]
    return sent if isinstance(sent, list) else [sent]


def _typical(column: Column) -> str | float | None:
    if column.kind == "number":
        unit, middle = column.unit, min(max(column.middle, column.low), column.high)
        if unit == CLOCK:
            return clock(middle)
        written = f"{100 * middle if unit == '%' else middle:.7g}"
        return written + unit if unit in SCALES else json.loads(written)
    if column.kind == "date":
        return f"{datetime(1970, 1, 1) + timedelta(seconds=column.high):%Y-%m-%d}"
    return next(iter(column.examples or column.categories), None) if column.is_closed else None
