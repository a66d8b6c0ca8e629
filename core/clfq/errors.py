"""Errors whose message gives the user the cause and the fix."""


class ClfqError(Exception):
    """Something went wrong that the user can act on."""

    exit_code = 1


class BadInput(ClfqError):
    """The options or the data are wrong; trying again would not help."""

    exit_code = 2


class Unreachable(ClfqError):
    """Redis, MLflow or the store does not answer, or refuses us."""

    exit_code = 3


class OutOfReach(BadInput):
    """This machine cannot read the data, though another might."""


class NewerFormat(BadInput):
    """Stored data comes from a later release."""

    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(
            f"{what} has format version {found}, but this clfq reads up to {known}. "
            "Upgrade clfq on this machine."
        )
