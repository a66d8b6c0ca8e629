"""Reaching the cluster's MLflow server, without the seconds that importing MLflow takes."""

import base64
import os
import time
from collections import ChainMap
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from clfq.cluster.home import StackHome
from clfq.errors import Unreachable

if TYPE_CHECKING:
    from clfq.store.remote import Remote

BLOBS = "clfq-blobs"  # the store's folder among MLflow's artifacts
_TRUSTED = "MLFLOW_TRACKING_SERVER_CERT_PATH"


def _bypass_proxy(url: str) -> dict[str, str]:
    """A web proxy would be sent the secret in the clear. HTTP libraries heed these variables."""
    proxies = ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
    if not url.startswith("http:") or not any(map(os.environ.get, proxies)):
        return {}
    hosts = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    listed = ",".join(dict.fromkeys(filter(None, [*hosts, urlsplit(url).hostname])))
    os.environ.update(bypass := {"no_proxy": listed, "NO_PROXY": listed})
    return bypass


def _login() -> str | None:
    """USER:PASSWORD for a team's MLflow, from where MLflow's own client takes them."""
    from configparser import ConfigParser, Error

    names = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
    try:
        (saved := ConfigParser()).read(Path("~/.mlflow/credentials").expanduser())
        found = [os.environ.get(name) or saved.get("mlflow", name, fallback="") for name in names]
    except Error:  # whose message would show the password
        raise Unreachable(
            "~/.mlflow/credentials must start with [mlflow], and have %% for each % in it."
        ) from None
    return ":".join(found) if all(found) else None


@dataclass
class MlflowServer:
    url: str
    secret: str | None = field(repr=False)  # None for a team's own server, which must not get it
    stack: StackHome | None  # where it runs on this machine

    def environ(self) -> dict[str, str]:
        """What an MLflow client needs. A team's own server takes the user's own credentials."""
        environ = {"MLFLOW_TRACKING_URI": self.url}
        if self.secret:
            if self.stack and not self.stack.listens("mlflow"):
                raise Unreachable("The local MLflow server is not up yet.")
            environ["MLFLOW_TRACKING_TOKEN"] = self.secret
            environ |= _bypass_proxy(self.url)
        return environ

    def headers(self) -> dict[str, str]:
        if not self.secret and (login := _login()):
            return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        token = ChainMap(self.environ(), os.environ).get("MLFLOW_TRACKING_TOKEN")
        return {"Authorization": f"Bearer {token}"} if token else {}

    def check(self) -> None:
        """Raise Unreachable unless it answers and lets us in. A local one may be starting."""
        from ssl import create_default_context
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        deadline = time.monotonic() + 60
        while self.stack and self.secret and time.monotonic() < deadline:
            if self.stack.listens("mlflow"):
                break
            time.sleep(0.1)
        url = f"{self.url}/api/2.0/mlflow/experiments/search?max_results=1"
        try:
            trust = (
                create_default_context(cafile=file) if (file := os.environ.get(_TRUSTED)) else None
            )
            urlopen(Request(url, headers=self.headers()), timeout=20, context=trust).close()
        except HTTPError as error:
            raise Unreachable(
                f"MLflow at {self.url} answers {error.code} {error.reason}. A team's own "
                "server needs its MLFLOW_TRACKING_* credentials on this machine."
            ) from None
        except OSError as error:
            raise Unreachable(
                f"MLflow at {self.url} does not answer: {getattr(error, 'reason', error)}. "
                "Open or forward its port, or set CLFQ_MLFLOW_URL to where this machine finds it."
            ) from None

    def blobs(self) -> Remote:
        from clfq.store.remote import Remote

        proxy = f"{self.url}/api/2.0/mlflow-artifacts/artifacts/{BLOBS}"
        return Remote(proxy, self.headers(), os.environ.get(_TRUSTED))
