"""Links for a browser. Its token is derived from the secret, and is no use against Redis."""

import hmac
import re

SHORT_LINK = re.compile(r"/run/([0-9]+)/([0-9a-f]{32})")  # which fits a line of a terminal


def browser_token(secret: str) -> str:
    return hmac.new(secret.encode(), b"clfq browser", "sha256").hexdigest()[:32]


def page(experiment: str | None = None, run: str | None = None) -> str:
    """The end of a link to MLflow's list of experiments, to one of them, or to a run."""
    parts = ("#", "experiments", experiment, experiment and "runs", run)
    return f"{'/'.join(filter(None, parts))}?workflowType=machine_learning"
