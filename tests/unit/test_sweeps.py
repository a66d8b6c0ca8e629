from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clfq import BadInput, Job
from clfq.leaderboard import Trial, about_equal, ranked
from clfq.specs import SweepSpec
from clfq_worker.halving import is_behind
from clfq_worker.proposals import proposals
from clfq_worker.steps.crown import _doubts


def sweep(*tries, **options):
    spec = SweepSpec.parse(data="photos", tries=list(tries), **options)
    spec.check("image")
    return spec


@pytest.mark.parametrize(
    ("tries", "options", "words"),
    [
        ([], {}, "needs values to try"),
        (["lr"], {}, "model=cnn,resnet18"),
        (["lr=1,2", "lr=3"], {}, "each option once"),
        (["lr=1..0"], {}, "to a higher one"),
        (["lr=0.1,fast"], {}, "--lr fast"),
        (["split=1/1,2/1"], {}, "This sweep can try model"),
        (["epochs=1.5..3"], {}, "--epochs 1.5"),
        (["flip=0..1"], {}, "list its values"),
        (["lr=1,2"], {"lr": 3}, "either --lr or --try"),
        (["model=cnn,gbdt"], {}, "holds images"),
        (["lr=0.1-0.2"], {}, "0.1..0.2"),
        (
            [f"{name}={','.join(map(str, range(4, 40)))}" for name in ("epochs", "size")],
            {},
            "limit is 1,000",
        ),
    ],
)
def test_a_sweep_that_cannot_work_is_refused(tries, options, words):
    with pytest.raises(BadInput) as refusal:
        sweep(*tries, **options)
    assert words in str(refusal.value)


@given(st.integers(1, 5), st.integers(1, 5), st.none() | st.integers(1, 30), st.integers(0, 99))
def test_a_grid_has_no_point_twice_however_it_is_resumed(epochs, sizes, trials, seed):
    values = (",".join(str(8 + n) for n in range(count)) for count in (epochs, sizes))
    spec = sweep(
        *map("=".join, zip(("epochs", "size"), values, strict=True)), trials=trials, seed=seed
    )
    points = list(proposals(spec, []))
    assert (
        len({tuple(point.values()) for point in points})
        == len(points)
        == min(trials or 99, epochs * sizes)
    )
    assert list(proposals(spec, [None] * (len(points) // 2))) == points[len(points) // 2 :]


def test_trees_and_a_network_are_each_tried_with_their_own_options():
    def trials(*tries, earlier=(), **options):
        spec = SweepSpec.parse(data="a.csv", tries=list(tries), **options)
        spec.check("row")
        found = map(spec.trial, islice(proposals(spec, earlier), spec.total))
        return [(trial.model, trial.leaves, trial.batch_size) for trial in found]

    grid = trials("model=gbdt,mlp", "leaves=4,8", batch_size=16)
    assert sorted(grid) == [("gbdt", 4, None), ("gbdt", 8, None), ("mlp", None, 16)]
    earlier = [
        Trial(id=n, state="succeeded", options=options, epochs=1, metrics={"val_log_loss": n})
        for n, options in enumerate([{"model": "mlp"}, {"model": "gbdt", "leaves": 5}] * 4)
    ]
    ranged = trials("model=gbdt,mlp", "leaves=4..64", earlier=earlier)
    assert len(set(ranged) - {("mlp", None, None), ("gbdt", 5, None)}) == len(ranged) == 20
    assert all(model == "gbdt" and leaves for model, leaves, _ in ranged)
    with pytest.raises(BadInput, match="only for --model mlp"):
        trials("model=gbdt,auto", "batch-size=16,32")


def test_a_wide_range_is_searched_on_a_log_scale_and_whole_numbers_stay_whole():
    spec = sweep("lr=1e-6..1", "batch-size=16..64", "flip=true,false", trials=100, model="cnn")
    trials = [spec.trial(options) for options in islice(proposals(spec, []), 30)]
    assert sum(trial.lr < 1e-3 for trial in trials) > 8 < sum(trial.lr > 1e-3 for trial in trials)
    assert all(16 <= trial.batch_size <= 64 for trial in trials)
    assert {trial.flip for trial in trials} == {True, False}


@given(st.integers(2, 5), st.integers(0, 99))
def test_a_few_trials_cover_a_range_and_a_list_even_when_proposed_one_at_a_time(count, seed):
    spec = sweep("lr=0.1..0.6", "flip=true,false", trials=count, seed=seed, model="cnn")
    trials = []
    for number in range(count):
        options = next(proposals(spec, trials))
        trials.append(Trial(id=number, state="running", options=options, epochs=0, metrics={}))
    for part, lr in enumerate(sorted(trial.options["lr"] for trial in trials)):
        assert part - 0.01 <= (lr - 0.1) / 0.5 * count <= part + 1.01
    assert sum(trial.options["flip"] for trial in trials) == (count + 1) // 2


@given(st.lists(st.floats(0.1, 2), min_size=1, max_size=24, unique=True))
def test_halving_never_stops_the_best_trial_so_far_and_spares_the_first_two(losses):
    curves = [[{"val/accuracy": 0, "val/calibrated_loss": loss}] * 2 for loss in losses]
    for number, curve in enumerate(curves):
        behind = is_behind(curve, 18, [(other, 18) for other in curves[:number]], "loss")
        earlier = losses[: number + 1]
        if number < 2 or earlier[-1] == min(earlier):
            assert not behind
        elif earlier[-1] == max(earlier):
            assert behind


def test_a_trial_that_was_lost_or_stopped_never_outranks_one_that_ended():
    def job(number, state, loss, **result):
        result["metrics"] = {"val_log_loss": loss}
        spec = {"metric": "loss", "tries": {}}
        return Job.model_construct(id=number, state=state, result=result, spec=spec)

    jobs = [job(1, "cancelled", 0.1), job(2, "succeeded", 0.2, stopped=True)]
    jobs += [job(3, "succeeded", 0.4), job(4, "succeeded", 0.3)]
    assert [trial.id for trial in ranked(jobs[0], jobs)] == [4, 3, 2, 1]


@pytest.mark.parametrize(
    ("metric", "scores", "last", "equal"),
    [
        ("loss", (0.400, 0.405), "succeeded", True),
        ("loss", (0.003, 0.008), "succeeded", False),  # as with a rare class
        ("loss", (0.400, 0.405), "stopped", False),
        ("accuracy", (1, 1), "succeeded", True),
        ("accuracy", (0.995, 0.99), "succeeded", False),
    ],
)
def test_trials_are_about_equal_by_the_ratio_of_their_mistakes(metric, scores, last, equal):
    name = "val_log_loss" if metric == "loss" else "val_accuracy"
    trials = [
        Trial(id=1, state=state, options={}, epochs=1, metrics={name: score})
        for state, score in zip(("succeeded", last), scores, strict=True)
    ]
    assert about_equal(Job.model_construct(spec={"metric": metric}), trials) == equal


@pytest.mark.parametrize(("runner_up", "advised"), [(0.1001, False), (0.12, True)])
def test_a_wider_range_is_advised_only_if_its_other_end_did_worse(runner_up, advised):
    trials = [
        Trial(id=1, state="succeeded", options={"lr": lr}, epochs=1, metrics={"val_log_loss": loss})
        for lr, loss in ((0.095, 0.1), (0.011, runner_up), (0.03, 0.2))
    ]
    job = Job.model_construct(spec=sweep("lr=0.01..0.1").model_dump())
    assert ["higher values" in doubt for doubt in _doubts(job, trials, 500)] == [True] * advised


def test_a_winner_is_at_an_edge_by_ratio_and_never_at_zero():
    spec = sweep("lr=1e-4..1e-2", "weight_decay=0..0.1", "batch_size=8,16")
    assert spec.at_edges({"lr": 5e-4, "weight_decay": 0.001, "batch_size": 8}) == {}
    edges = spec.at_edges({"lr": 1.1e-4, "weight_decay": 0.099})
    assert edges == {"lr": "lower", "weight_decay": "higher"}
