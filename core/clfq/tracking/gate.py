"""MLflow's server behind the cluster's secret: `mlflow server --app-name clfq` runs this app."""

import asyncio
import base64
import hmac
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clfq.files import flush
from clfq.tracking.signin import SHORT_LINK, browser_token, page

_UPLOADS = "/api/2.0/mlflow-artifacts/artifacts/"
# MLflow's assistant runs shell commands on this machine, which a browser's token must not allow.
_ASSISTANT = "/ajax-api/3.0/mlflow/assistant"
# On a first visit, MLflow would open that assistant's panel over a quarter of the page, and list
# the runs without a score.
_SIGNED_IN = r"""<!doctype html><script>
try {
  localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true"
  const id = location.hash.match(/experiments\/(\d+)/)[1]
  const selectedColumns = ["attributes.`Dataset`", "params.`chosen_model`", "metrics.`accuracy`",
                           "metrics.`test_accuracy`", "metrics.`val_accuracy`"]
  localStorage[`MLflowLocalStorage-1.1-ExperimentPage-["${id}"]-ReactComponentState`] ??=
    JSON.stringify({selectedColumns})
} finally { location.replace("./" + location.hash) }
</script>"""
_REFUSAL = (
    "This MLflow server belongs to a clfq cluster.\n\n"
    "To sign this browser in, run `clfq ui` and open the link that it prints.\n"
    "From then on, this link and clfq's others open at once.\n\n"
    'In a program: run `eval "$(clfq env)"` first.\n'
)


def create_app() -> ASGIApp:
    from mlflow.server.fastapi_app import create_fastapi_app

    artifacts = Path(os.environ["MLFLOW_ARTIFACTS_DESTINATION"]).absolute()
    return Gate(create_fastapi_app(), os.environ["CLFQ_SECRET"], artifacts)


def _same(given: str | None, expected: str) -> bool:
    return hmac.compare_digest((given or "").encode(), expected.encode())


class Gate:
    def __init__(self, app: ASGIApp, secret: str, artifacts: Path) -> None:
        self._app = app
        basic = base64.b64encode(f"clfq:{secret}".encode()).decode()
        self._credentials = (f"Bearer {secret}", f"Basic {basic}")
        self._token = browser_token(secret)
        self._cookie = f"clfq-{browser_token(self._token)[:8]}"  # clusters may share a host
        self._artifacts = artifacts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == "/health":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        response: Response
        if scope["path"].startswith(_ASSISTANT):
            response = PlainTextResponse("MLflow's assistant is turned off.", 403)
        elif _same(request.query_params.get("token"), self._token):
            response = HTMLResponse(_SIGNED_IN)
            response.set_cookie(self._cookie, self._token, max_age=30 * 86400, httponly=True)
        elif short := SHORT_LINK.fullmatch(scope["path"]):
            response = RedirectResponse(f"../../{page(*short.groups())}")
        elif self._has_secret(request) or self._signed_in(request):
            # MLflow would refuse its own pages' requests when it is reached by a host name.
            headers = [header for header in scope["headers"] if header[0] != b"origin"]
            return await self._app(
                {**scope, "headers": headers}, receive, self._durable(scope, send)
            )
        else:
            response = PlainTextResponse(_REFUSAL, 401)
        return await response(scope, receive, send)

    def _has_secret(self, request: HTTPConnection) -> bool:
        return any(_same(request.headers.get("authorization"), ok) for ok in self._credentials)

    def _signed_in(self, request: HTTPConnection) -> bool:
        """A page on another port of this host is sent the cookie too, so check where it is from."""
        origin = request.headers.get("origin")
        ours = origin is None or urlsplit(origin).netloc == request.headers.get("host")
        return ours and _same(request.cookies.get(self._cookie), self._token)

    def _durable(self, scope: Scope, send: Send) -> Callable[[Message], Awaitable[None]]:
        """MLflow does not sync an upload, so do that before its answer leaves."""
        if scope.get("method") != "PUT" or not scope["path"].startswith(_UPLOADS):
            return send
        path = self._artifacts / scope["path"].removeprefix(_UPLOADS)

        async def after_flush(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 200:
                for written in filter(Path.exists, (path, path.parent)):
                    await asyncio.to_thread(flush, written)
            await send(message)

        return after_flush
