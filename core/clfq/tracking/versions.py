"""What the registry says, as records that need no MLflow to import."""

from pydantic import Field

from clfq.jobs.record import Record, Time


class Version(Record):
    name: str
    version: int
    aliases: list[str]
    job: int | None
    metrics: dict[str, float]
    created_at: Time
    source: str
    takes: str | None  # image or row
    uid: str | None = Field(exclude=True)

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


class Promotion(Record):
    model: Version
    alias: str | None
    replaces: Version | None  # what the alias meant until now or, with none, the latest version
