"""This machine's settings: each field is read from the variable CLFQ_<FIELD>."""

import getpass
import os
from pathlib import Path
from typing import Any, Self

from platformdirs import user_data_path
from pydantic import BaseModel, ByteSize, ConfigDict, Field, PositiveFloat, ValidationError

from clfq.errors import BadInput


def current_user() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return str(os.getuid())


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    home: Path = Field(default_factory=lambda: user_data_path("clfq"))
    url: str | None = Field(None, repr=False)
    secret: str | None = Field(None, repr=False)
    mlflow_url: str | None = None
    mlflow_database: str = Field("sqlite:///mlflow.db", repr=False)
    cache_size: ByteSize = ByteSize(50 * 10**9)
    lease_seconds: PositiveFloat = 15
    checkpoint_seconds: PositiveFloat = 20
    stall_seconds: PositiveFloat = 600

    @classmethod
    def read(cls, **overrides: Any) -> Self:
        found = {name: os.environ.get(f"CLFQ_{name.upper()}") for name in cls.model_fields}
        given = {name: value for name, value in [*found.items(), *overrides.items()] if value}
        try:
            settings = cls(**given)
        except ValidationError as refusal:
            error = refusal.errors()[0]
            raise BadInput(f"CLFQ_{str(error['loc'][0]).upper()}: {error['msg']}.") from None
        return settings.model_copy(update={"home": settings.home.expanduser().absolute()})

    @property
    def saved_url(self) -> Path:
        """The file in which `clfq connect` keeps a cluster's URL."""
        return self.home / "url"

    def folder(self, name: str) -> Path:
        """A folder in the home that only its owner can enter."""
        path = self.home / name
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path

    def environ(self) -> dict[str, str]:
        """The environment in which a child process reads these same settings."""
        ours = self.model_dump(exclude_none=True)
        return os.environ | {f"CLFQ_{name.upper()}": str(value) for name, value in ours.items()}
