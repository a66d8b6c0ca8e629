"""What a sweep tries."""

import math
import re
from collections.abc import Mapping
from itertools import islice, product
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
)

from clfq import values
from clfq.errors import BadInput
from clfq.ml.auto import TABLE_MODELS
from clfq.specs.base import FOR_NETWORKS, FOR_TREES, VIEWS, flag, foreign, meant
from clfq.specs.train import TrainSpec

MAX_TRIALS = 1000
# What the trials of a sweep may differ in: not their data, nor what they are ranked by.
TRIED = (
    *("model", "effort", "from_scratch", "tune", "epochs", "lr", "patience", "balance", "augment"),
    *("seed", "size", "fit", "filter", *FOR_NETWORKS, *VIEWS, *FOR_TREES),
)


class SweepSpec(TrainSpec):
    kind = "sweep"

    tries: Annotated[dict[str, list[str] | str], BeforeValidator(values.tries)] = Field(
        {},
        title="KEY=VALUES",
        description="An option's values: model=cnn,resnet18 or lr=1e-4..1e-2. May be repeated.",
    )
    trials: int | None = Field(
        None,
        ge=1,
        le=MAX_TRIALS,
        title="N",
        description="Default: the whole grid, or 20 for a range.",
    )
    early_stop: bool = Field(True, description="Stop the trials that fall behind.")

    def without_foreign(self, options: Mapping[str, Any], model: str | None) -> dict[str, Any]:
        """Where trees are tried beside `mlp`, each goes without the other's options."""
        tried = self.tries.get("model", ())
        others: tuple[str, ...] = ()
        if "mlp" in tried and {"gbdt", "auto"} & set(tried) and model in TABLE_MODELS:
            others = FOR_NETWORKS if TABLE_MODELS[model].trees else FOR_TREES
        return {name: value for name, value in options.items() if name not in others}

    @property
    def grids(self) -> list[dict[str, list[str]]]:
        """One for each model, or none if an option has a range."""
        if any(isinstance(tried, str) for tried in self.tries.values()):
            return []
        return [
            self.without_foreign(self.tries | {"model": [model]}, model)
            for model in self.tries.get("model", ())
        ] or [self.without_foreign(self.tries, None)]

    @property
    def grid(self) -> int:
        """How many combinations those have."""
        return sum(math.prod(map(len, grid.values())) for grid in self.grids)

    @property
    def total(self) -> int:
        return min(self.trials or self.grid or 20, self.grid or MAX_TRIALS)

    def trial(self, tried: Mapping[str, Any]) -> TrainSpec:
        shared = {n: getattr(self, n) for n in TrainSpec.model_fields if n != "recipe"}
        layers = self.layers if tried.get("model", "layers") == "layers" else None
        options = shared | {"layers": layers, **tried}
        return TrainSpec.parse(**self.without_foreign(options, tried.get("model")))

    def ends(self, name: str) -> list[str]:
        """An option's listed values, or the two ends of its range."""
        tried = self.tries[name]
        return [f"{end:.12g}" for end in values.span(tried)] if isinstance(tried, str) else tried

    def at_edges(self, options: Mapping[str, Any], share: float = 0.1) -> dict[str, str]:
        """The ranges in whose outer share these options lie, and the way that leads out of each."""
        found = {}
        for name, tried in self.tries.items():
            if isinstance(tried, str) and name in options:
                low, high = values.span(tried)
                scale = math.log if low > 0 else float
                place = (scale(options[name]) - scale(low)) / (scale(high) - scale(low))
                if place > 1 - share or (place < share and low not in (0, 1)):
                    found[name] = "higher" if place > 0.5 else "lower"
        return found

    def check(self, noun: str) -> None:
        """A trial may fail for its mix of options, but each value must work in some mix."""
        if not self.tries:
            tunes = self.given(("augment", *VIEWS)) or self.tune in ("last", "all")
            rates = "0.01..0.1" if noun == "row" else "1e-5..1e-3" if tunes else "1e-4..1e-2"
            raise BadInput(f"A sweep needs values to try, such as --try lr={rates} --trials 8.")
        if self.total > MAX_TRIALS:
            raise BadInput(
                f"The grid has {self.total:,} trials; the limit is {MAX_TRIALS:,}. List fewer "
                "values, or give --trials for a sample of it."
            )
        for name in self.tries:
            if name not in TRIED:
                fit = [n for n in TRIED if n not in foreign(noun)]
                hint = f" Did you mean {close}?" if (close := meant(name, fit)) else ""
                known = f"{hint} This sweep can try {', '.join(fit)}.".replace("_", "-")
                raise BadInput(f"--try has no option {name.replace('_', '-')}.{known}")
            if name in self.model_fields_set and self.given([name]) and not self.recipe:
                raise BadInput(f"Give either {flag(name)} or --try {name}=...")
            if re.fullmatch(r"[0-9.]+-[0-9.]+", written := self.ends(name)[0]):
                raise BadInput(f"--try {name}: write a range as {written.replace('-', '..')}.")
            specs = [self.trial({name: value}) for value in self.ends(name)]
            if isinstance(self.tries[name], str) and type(getattr(specs[0], name)) not in (
                int,
                float,
            ):
                raise BadInput(f"--try {name}: list its values, with commas between them.")
        untried = {(name, value): "" for name in self.tries for value in self.ends(name)}
        for mix in islice(product(*map(self.ends, self.tries)), MAX_TRIALS):
            options = dict(zip(self.tries, mix, strict=True))
            try:
                self.trial(options).check(noun)
            except BadInput as refusal:
                untried |= dict.fromkeys(untried.keys() & options.items(), str(refusal))
            else:
                untried = {
                    pair: why for pair, why in untried.items() if pair not in options.items()
                }
        for (name, value), why in untried.items():
            if why:
                raise BadInput(f"--try {name}={value} would fail. {why}")
