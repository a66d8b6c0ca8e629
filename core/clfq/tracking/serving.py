"""A model over HTTP, by MLflow's own server, in this environment and with the cluster's secret."""

import json
import logging
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from clfq.cluster.home import LOOPBACK, bracketed, can_bind
from clfq.cluster.join import Cluster
from clfq.errors import BadInput
from clfq.ml.tables.names import FEATURES
from clfq.ml.tables.spelling import SCALES
from clfq.reporter import Reporter
from clfq.tracking.session import session


def serve(
    cluster: Cluster, uri: str, config: Mapping[str, Any], host: str, port: int, reporter: Reporter
) -> None:
    if not can_bind(host, 0):
        raise BadInput(f"--listen {host}: that is not an address of this machine.")
    if not can_bind(host, port):
        raise BadInput(f"Port {port} is taken. Free it, or choose another with --port.")
    if host != LOOPBACK:
        reporter.note("This server has no password: whoever can reach it can use the model.")
    example = _example(f"http://{bracketed(host)}:{port}/invocations", config)
    reporter.note(f"Serving {uri} in a few seconds, until Ctrl-C. To call it:\n{example}")

    options = ["--model-uri", uri, "--host", host, "--port", str(port), "--env-manager", "local"]
    # MLflow starts uvicorn by name, and this environment need not be active.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    with suppress(KeyboardInterrupt), session(cluster, PATH=path):
        from mlflow.models.cli import serve as command

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        command.invoke(command.make_context("serve", options))


def _example(url: str, config: Mapping[str, Any]) -> str:
    curl = f"curl {url} -H 'Content-Type: application/json'"
    if "columns" not in config:
        return f"""  echo "{{\\"inputs\\": [\\"$(base64 -w0 PHOTO)\\"]}}" |\n    {curl} -d @-"""
    row = {c["name"]: _typical(c) for c in config["columns"] if c["kind"] in FEATURES}
    body = json.dumps({"dataframe_records": [row]}, ensure_ascii=False)
    if len(row) > 30:
        body = '{"dataframe_records": [{"COLUMN": VALUE, ...}]}'
    return f"  {curl} \\\n    -d {shlex.quote(body)}"


def _typical(column: Mapping[str, Any]) -> str | float | None:
    if column["kind"] == "number":
        unit, low = column["unit"], column["low"]
        written = f"{100 * low if unit == '%' else low:.7g}"
        return written + unit if unit in SCALES else float(written)
    if column["kind"] == "date":
        return f"{datetime(1970, 1, 1) + timedelta(seconds=column['high']):%Y-%m-%d}"
    return next(iter(column.get("examples") or column["categories"]), None)
