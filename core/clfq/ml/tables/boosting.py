"""Boosted trees with LightGBM. A small table is cross-validated, and its folds averaged."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from .. import checkpoint
from ..answers import Floats
from ..learner import Learner
from ..recipe import Recipe
from ..scores import judge
from .trees import Trees, as_logits

ROUNDS = 10  # of boosting in an epoch
_LEAST_GAIN = 5e-4  # over the epochs of patience, as a share of the loss of knowing nothing
_WATCHED = 1000  # training rows that the training curves are drawn from

Numbers = NDArray[np.int64]


class Split(NamedTuple):
    features: Floats
    labels: Numbers
    groups: Numbers  # rows that must stay together are next to one another


def folds_of(train: Split, count: int) -> Numbers:
    """Each row's fold: stratified, with groups whole. -1 is none."""
    _, firsts, groups = np.unique(train.groups, return_index=True, return_inverse=True)
    places = np.argsort(np.argsort(train.labels[firsts], kind="stable"))
    # No fold can be judged on a class that it never saw, so a lone group trains them all.
    lone = np.bincount(np.unique(np.stack([train.labels, groups]), axis=1)[0]) == 1
    kept = np.isin(groups, groups[lone[train.labels]])
    return np.where(kept, -1, (places % count)[groups])


class _Fold:
    """One LightGBM model, and its scores so far for the rows that are watched."""

    def __init__(
        self, parameters: dict[str, Any], train: Split, rows: Numbers, watched: Floats
    ) -> None:
        self._parameters, self._train, self._rows, self._watched = parameters, train, rows, watched
        self.booster: lightgbm.Booster | None = None
        self._growing = False
        self.scores: Any = 0

    def load(self, text: str) -> None:
        self.booster = lightgbm.Booster(model_str=text)
        self._score(0)

    def grow(self) -> None:
        start = self.booster.current_iteration() if self.booster else 0
        if self.booster and self._growing:
            for _ in range(ROUNDS):
                self.booster.update()
        else:
            parameters = dict(self._parameters)
            data = lightgbm.Dataset(
                self._train.features[self._rows],
                self._train.labels[self._rows],
                categorical_feature=parameters.pop("categorical"),
            )
            self.booster = lightgbm.train(
                parameters, data, ROUNDS, init_model=self.booster, keep_training_booster=True
            )
            self._growing = True
        self._score(start)

    def _score(self, start: int) -> None:
        assert self.booster
        if self.booster.current_iteration() > start:  # LightGBM adds no tree that cannot split
            threads = self._parameters["num_threads"]
            more = self.booster.predict(self._watched, start, raw_score=True, num_threads=threads)
            self.scores = self.scores + as_logits(np.asarray(more))


class Boosting(Learner):
    subject = "trees"

    def __init__(
        self,
        recipe: Recipe,
        parameters: Mapping[str, Any],
        folds: int,
        levels: Sequence[int],
        train: Split,
        val: Split | None,
        odd_folds: Mapping[str, Any],
    ) -> None:
        """`odd_folds` has the parameters in which every other fold differs."""
        super().__init__(recipe)
        self._train, self._val, self.parameters = train, val, parameters
        classes, threads = int(train.labels.max()) + 1, torch.get_num_threads()
        common = {
            **(
                {"objective": "multiclass", "num_class": classes}
                if classes > 2
                else {"objective": "binary"}
            ),
            "categorical": [place for place, count in enumerate(levels) if count],
            "learning_rate": recipe.lr,
            "num_threads": 1 if folds > 1 else threads,  # folds have a thread each
            "deterministic": True,
            "force_row_wise": True,
            "metric": "none",
            "verbosity": -1,
            **parameters,
        }
        shares = torch.tensor(np.bincount(train.labels) / len(train.labels))
        self._least_gain = _LEAST_GAIN * float(torch.special.entr(shares).sum())
        self._shown = min(_WATCHED, len(train.labels))
        shared = [train.features[: self._shown], *([val.features] if val else [])]
        self._shared = sum(map(len, shared))
        fold_of = folds_of(train, folds) if folds > 1 else np.full(len(train.labels), -1)
        held = [np.flatnonzero(fold_of == fold) for fold in range(folds)]
        self._held = np.concatenate(held)
        self._folds = [
            _Fold(
                {**common, **(odd_folds if fold % 2 else {}), "seed": recipe.seed % 2**30 + fold},
                train,
                np.flatnonzero(fold_of != fold),
                np.concatenate([*shared, train.features[rows]]),
            )
            for fold, rows in enumerate(held)
        ]
        self.held_out: tuple[Tensor, Tensor] | None = None  # logits and labels, at the best epoch

    def run(self, pause: Callable[[], None] = lambda: None) -> None:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while not self._done():
                pause()
                list((pool.map if self._folds[1:] else map)(_Fold.grow, self._folds))
                self.position.step += 1
                self._end_epoch()

    def _done(self) -> bool:
        """Once the trees have told every class apart, the loss can creep down for ever."""
        curves, patience = self.position.curves, self.recipe.patience
        if patience and curves[patience:] and self.held_out and self.recipe.metric == "loss":
            losses = [point[f"{judge(point)}/calibrated_loss"] for point in curves]
            if min(losses[:-patience]) - min(losses) < self._least_gain:
                return True
        return super()._done()

    def _end_epoch(self) -> None:
        shared = torch.from_numpy(np.mean([fold.scores[: self._shared] for fold in self._folds], 0))
        logits, labels = shared[: self._shown], torch.tensor(self._train.labels[: self._shown])
        point = {
            "train/loss": functional.cross_entropy(logits, labels).item(),
            "train/accuracy": (logits.argmax(1) == labels).float().mean().item(),
        }
        held_out = None
        if self._val:
            held_out = shared[self._shown :], torch.tensor(self._val.labels)
            point |= self._measure("val", *held_out)
        if len(self._held):
            scores = [*(fold.scores[self._shared :] for fold in self._folds), shared[self._shown :]]
            answers = [self._train.labels[self._held], *([self._val.labels] if self._val else [])]
            held_out = torch.tensor(np.concatenate(scores)), torch.tensor(np.concatenate(answers))
            point |= self._measure("cv", *held_out)
        if self._record(point):
            self.held_out = held_out

    def _texts(self, rounds: int) -> list[str]:
        return [fold.booster.model_to_string(rounds) for fold in self._folds if fold.booster]

    def trees(self) -> Trees:
        return Trees(self._texts(ROUNDS * self.position.best_epoch))

    def state(self) -> dict[str, Tensor]:
        held_out = dict(zip(("logits", "labels"), self.held_out or (), strict=False))
        return {"trees": checkpoint.from_json(self._texts(-1)), **held_out}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for fold, text in zip(self._folds, checkpoint.to_json(tensors["trees"]), strict=False):
            fold.load(text)
        self.held_out = (tensors["logits"], tensors["labels"]) if "logits" in tensors else None
