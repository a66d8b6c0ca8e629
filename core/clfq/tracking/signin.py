"""The browser's token. It is derived from the cluster's secret, and is no use against Redis."""

import hmac


def browser_token(secret: str) -> str:
    return hmac.new(secret.encode(), b"clfq browser", "sha256").hexdigest()[:32]
