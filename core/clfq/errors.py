"""Errors whose message gives the user the cause and the fix."""

# ml/ raises these two as well, and may import nothing outside itself.
from clfq.ml import BadInput as BadInput
from clfq.ml import ClfqError as ClfqError


class Unreachable(ClfqError):
    """Redis, MLflow or the store does not answer, or refuses us."""

    exit_code = 3


class StackStopped(Unreachable):
    """The local stack is not running."""


class OutOfReach(BadInput):
    """This machine cannot read the data, though another might."""
