"""Decoding, training and inference, as plain functions of bytes and tensors.

A copy of this package travels inside each MLflow model under another name. So its imports of
itself are relative, and it imports nothing else of clfq's.
"""

BUNDLE_CONFIG = "bundle.json"
BUNDLE_WEIGHTS = "weights.safetensors"
BUNDLE_TREES = "trees.json"
BUNDLE_SEEN = "seen.safetensors"
BUNDLE_FILES = (BUNDLE_CONFIG, BUNDLE_WEIGHTS, BUNDLE_TREES, BUNDLE_SEEN)  # those that it has


class ClfqError(Exception):
    """Something went wrong that the user can act on."""

    exit_code = 1


class BadInput(ClfqError, ValueError):
    """The options or the data are wrong; trying again would not help."""

    exit_code = 2


def check_format(what: str, found: int, known: int) -> None:
    if found > known:
        raise BadInput(
            f"{what} has format version {found}, but this clfq reads up to {known}. "
            "Upgrade clfq on this machine."
        )
