"""What a sweep tries next: a point of its grid, or what Optuna makes of the trials so far."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from clfq import values
from clfq.leaderboard import Trial
from clfq.specs import SweepSpec


def proposals(spec: SweepSpec, trials: Sequence[Trial]) -> Iterator[dict[str, Any]]:
    """They follow from the seed and the trials, so no worker has to remember a search."""
    return _from_grid(spec, len(trials)) if spec.grid else _from_optuna(spec, trials)


def _from_grid(spec: SweepSpec, start: int) -> Iterator[dict[str, Any]]:
    """In a shuffled order: were each trial better than the last, none would be stopped."""
    draw, places, size = random.Random(spec.seed), dict[int, None](), spec.grid
    while len(places) < spec.total:
        places[draw.randrange(size)] = None
    for place in list(places)[start:]:
        for grid in spec.grids:
            if place < (points := math.prod(map(len, grid.values()))):
                break
            place -= points
        options = {}
        for name, listed in grid.items():
            place, position = divmod(place, len(listed))
            options[name] = listed[position]
        yield options


def _from_optuna(spec: SweepSpec, trials: Sequence[Trial]) -> Iterator[dict[str, Any]]:
    import optuna
    from optuna import distributions
    from optuna.trial import TrialState

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    typed = {n: {v: getattr(spec.trial({n: v}), n) for v in spec.ends(n)} for n in spec.tries}
    space: dict[str, distributions.BaseDistribution] = {}
    for name, tried in spec.tries.items():
        if isinstance(tried, str):
            low, high = values.span(tried)
            whole, log = isinstance(typed[name][spec.ends(name)[0]], int), 0 < 10 * low <= high
            space[name] = (
                distributions.IntDistribution(int(low), int(high), log)
                if whole
                else distributions.FloatDistribution(low, high, log)
            )
        else:
            space[name] = distributions.CategoricalDistribution(list(typed[name].values()))

    seed = (spec.seed + len(trials)) % 2**32
    opening = _spread(space, min(spec.total, max(5, spec.total // 3)), spec.seed)
    sampler = optuna.samplers.TPESampler(n_startup_trials=len(opening), seed=seed)
    study = optuna.create_study(sampler=sampler)
    for point in opening[len(trials) :]:
        study.enqueue_trial(point)
    for place, trial in enumerate(trials):  # the leaderboard's order is all that TPE goes by
        ended = trial.metrics or trial.state == "failed"
        state, value = (TrialState.COMPLETE, place) if ended else (TrialState.RUNNING, None)
        own = {name: space[name] for name in trial.options}
        study.add_trial(
            optuna.trial.create_trial(
                state=state, value=value, params=trial.options, distributions=own
            )
        )
    chance = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    earlier = [trial.options for trial in trials]
    while True:
        for source in (study, *[chance] * 30):  # TPE would gladly run its best trial again
            if (options := _tidy(spec, source.ask(space).params)) not in earlier:
                break
        earlier.append(options)
        yield options


def _spread(space: Mapping[str, Any], count: int, seed: int) -> list[dict[str, Any]]:
    """A Latin hypercube. A few trials at random often miss most of a range, or one of a list."""
    draw, points = random.Random(seed), [dict[str, Any]() for _ in range(count)]
    for name, among in space.items():
        for point, part in zip(points, draw.sample(range(count), count), strict=True):
            if hasattr(among, "choices"):
                point[name] = among.choices[part % len(among.choices)]
                continue
            low, high, share = among.low, among.high, (part + draw.random()) / count
            value = low * (high / low) ** share if among.log else low + (high - low) * share
            point[name] = round(value) if isinstance(low, int) else value
    return points


def _tidy(spec: SweepSpec, options: dict[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        if isinstance(value, float) and isinstance(tried := spec.tries[name], str):
            options[name] = sorted([*values.span(tried), float(f"{value:.3g}")])[1]
    return spec.without_foreign(options, options.get("model"))
