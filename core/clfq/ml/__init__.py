"""Decoding, training and inference, as plain functions of bytes and tensors.

A copy of this package travels inside each MLflow model under another name. So its imports of
itself are relative, and it imports nothing else of clfq's.
"""

BUNDLE_CONFIG = "bundle.json"
BUNDLE_WEIGHTS = "weights.safetensors"
BUNDLE_FILES = (BUNDLE_CONFIG, BUNDLE_WEIGHTS)


class Refusal(ValueError):
    """The data or the settings cannot work. The message is written for the user."""


def check_format(what: str, found: int, known: int) -> None:
    if found > known:
        raise Refusal(
            f"{what} has format version {found}, but this clfq reads up to {known}. "
            "Upgrade clfq on this machine."
        )
