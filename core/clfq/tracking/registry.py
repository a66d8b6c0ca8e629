"""MLflow's model registry: names, versions and aliases, and the way back to a bundle."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from clfq import text
from clfq.errors import BadInput, Unreachable
from clfq.ml import BUNDLE_CONFIG, BUNDLE_FILES
from clfq.tracking import BUNDLE, JOB_TAG, TAKES_TAG, UID_TAG
from clfq.tracking.versions import Promotion, Version

_URI = re.compile(
    r"models:/(?P<name>[^/@]+)(@(?P<alias>[^/@]+)|/(?P<version>[0-9]{1,9}|latest))?/?"
)
_LOGGED = re.compile(r"m-[0-9a-f]{32}")


@contextmanager
def answering(mlflow: MlflowClient) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if "API request to" in error.message:
            raise Unreachable(f"MLflow at {mlflow.tracking_uri} does not answer.") from None
        raise BadInput(f"MLflow refuses: {error.message}") from None


def _pages(search: Callable[..., Any], **query: str) -> Iterator[Any]:
    token = None
    while True:
        yield from (page := search(max_results=1000, page_token=token, **query))
        if not (token := page.token):
            return


class Registry:
    def __init__(self, mlflow: MlflowClient) -> None:
        self._mlflow = mlflow

    def versions(self, name: str | None = None) -> list[Version]:
        """By name, and then newest first."""
        if name and re.search(r"['\"\\]", name):  # which would end the query's string
            return [version for version in self.versions() if version.name == name]
        query = {"filter_string": f"name = '{name}'"} if name else {}
        aliases = {
            m.name: m.aliases for m in _pages(self._mlflow.search_registered_models, **query)
        }
        found = (
            _version(v, aliases.get(v.name, {}))
            for v in _pages(self._mlflow.search_model_versions, **query)
        )
        return sorted(found, key=lambda version: (version.name, -version.version))

    def protected(self) -> set[str]:
        """The id of every run and logged model that has a version."""
        versions = _pages(self._mlflow.search_model_versions)
        return {
            key
            for v in versions
            for key in (v.run_id, v.model_id, *str(v.source).split("/"))
            if key
        }

    def resolve(self, uri: str) -> tuple[str, str | None]:
        """A URI that will always mean this model, and the uid of its job if that is known."""
        if not (parts := _URI.fullmatch(uri)):
            return uri, None
        if _LOGGED.fullmatch(parts["name"]):
            return uri, self._mlflow.get_logged_model(parts["name"]).tags.get(UID_TAG)
        found = self._find(parts["name"], parts["alias"], parts["version"])
        return found.uri, found.uid

    def _find(self, name: str, alias: str | None, number: str | None) -> Version:
        if not (versions := self.versions(name)):
            known = text.some(list(dict.fromkeys(version.name for version in self.versions())), 8)
            wanted = f"{name}@{alias}" if alias else name
            hint = f"There are: {known}." if known else f"`clfq promote JOB {wanted}` registers it."
            raise BadInput(f"There is no registered model {name}. {hint}")
        for version in versions:
            names = version.aliases if alias else [str(version.version)]
            if (alias or number or "latest") in ("latest", *names):
                return version
        aliases = text.some([f"@{known}" for version in versions for known in version.aliases], 8)
        make = f" `clfq promote JOB {name}@{alias}` makes that alias." * bool(alias)
        raise BadInput(
            f"{name} has no {f'alias {alias}' if alias else f'version {number}'}"
            f"{f'; it has {aliases}' * bool(aliases)}. For its latest version, "
            f"{versions[0].version}, write only {name}.{make}"
        )

    def download(self, uri: str) -> dict[str, bytes]:
        """Only the bundle is taken from the model: none of its code is ever run."""
        with tempfile.TemporaryDirectory() as scratch:
            server = self._mlflow.tracking_uri
            folder = artifacts.download_artifacts(
                uri, dst_path=scratch, tracking_uri=server, registry_uri=server
            )
            paths = [Path(folder, "data", BUNDLE, name) for name in BUNDLE_FILES]
            files = {path.name: path.read_bytes() for path in paths if path.exists()}
        if BUNDLE_CONFIG not in files:
            raise BadInput(f"{uri} is not a model that clfq trained.")
        return files

    def promote(self, uri: str, name: str, alias: str | None) -> Promotion:
        """A model that the name already has keeps its version."""
        if alias and re.fullmatch("latest|v[0-9]+", alias, re.IGNORECASE):
            raise BadInput(
                f"MLflow keeps the alias {alias} for itself. Choose another, such as prod."
            )
        parts = _URI.fullmatch(uri)
        if parts and not _LOGGED.fullmatch(parts["name"]):
            parts = _URI.fullmatch(
                self._find(parts["name"], parts["alias"], parts["version"]).source
            )
        if not parts or not _LOGGED.fullmatch(parts["name"]):
            raise BadInput(
                f"{uri} cannot be promoted. Give its job, or its URI that starts models:/m-."
            )
        model, before = self._mlflow.get_logged_model(parts["name"]), self.versions(name)
        number = next((v.version for v in before if v.source == model.model_uri), None)
        if number is None:
            takes, theirs = model.tags.get(TAKES_TAG), before and before[0].takes
            if takes and theirs and takes != theirs:
                raise BadInput(
                    f"{name} takes {theirs}s, but this model takes {takes}s, so what uses {name} "
                    "would break. Check the job's number, or choose another name."
                )
            with suppress(MlflowException):  # it exists; any other refusal comes again below
                self._mlflow.create_registered_model(name)
            tags = {
                key: model.tags[key] for key in (UID_TAG, JOB_TAG, TAKES_TAG) if key in model.tags
            }
            tags |= {
                m.key: f"{m.value:.4f}"
                for m in model.metrics or []
                if m.key.endswith(("_accuracy", "_log_loss"))
            }
            made = self._mlflow.create_model_version(
                name,
                model.model_uri,
                model.source_run_id,
                tags,
                await_creation_for=0,
                model_id=model.model_id,
            )
            number = int(made.version)
        if alias:
            self._mlflow.set_registered_model_alias(name, alias, str(number))
        after = self.versions(name)
        held = next((v for v in before if not alias or alias in v.aliases), None)
        moved = held and held.version != number and (alias or number == after[0].version)
        version = next(v for v in after if v.version == number)
        return Promotion(model=version, alias=alias, replaces=held if moved else None)


def _version(found: ModelVersion, aliases: dict[str, Any]) -> Version:
    scores = {k: v for k, v in found.tags.items() if k.startswith(("val_", "test_"))}
    job = found.tags.get(JOB_TAG, "")
    return Version(
        name=found.name,
        version=int(found.version),
        aliases=sorted(
            alias for alias, number in aliases.items() if int(number) == int(found.version)
        ),
        job=int(job) if job.isdecimal() else None,
        metrics={k: float(v) for k, v in scores.items() if re.fullmatch(r"[0-9]+\.[0-9]+", v)},
        created_at=datetime.fromtimestamp(found.creation_timestamp / 1000, UTC),
        source=str(found.source),
        takes=found.tags.get(TAKES_TAG),
        uid=found.tags.get(UID_TAG),
    )
