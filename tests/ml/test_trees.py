from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from clfq.ml import checkpoint
from clfq.ml.scores import Scores
from clfq.ml.tables.boosting import Split, folds_of
from clfq.ml.tables.bundle import TableBundle
from clfq.ml.tables.columns import Column
from clfq.ml.tables.fitting import Fitting
from clfq.specs import TrainSpec


def split(count, seed, rare=0.5):
    draw = np.random.default_rng(seed)
    features = draw.normal(size=(count, 3)).astype(np.float32)
    score = features[:, 0] + draw.normal(0, 0.5, count)
    features[draw.random(count) < 0.1, 1] = np.nan
    return Split(features, (score > np.quantile(score, 1 - rare)).astype(int), np.arange(count))


def fitting(rare=0.5, rows=400, **options):
    splits = {"train": split(rows, 0, rare), "val": split(400, 1, rare)}
    columns = [Column(name, "number") for name in "abc"]
    return Fitting(
        ["no", "yes"], columns, splits, TrainSpec.parse(data="a", **options).model_dump()
    )


@pytest.mark.parametrize("rows", [400, 10_000])
def test_boosting_resumes_from_a_checkpoint(rows):
    first, second = (fitting(rows=rows, model="gbdt", epochs=6).boosting() for _ in range(2))

    def stop():
        if first.position.step == 3:
            raise InterruptedError

    with suppress(InterruptedError):
        first.run(stop)
    checkpoint.restore(second, checkpoint.load(checkpoint.dump(checkpoint.snapshot(first)))[0])
    second.run()
    curves, val = second.position.curves, split(400, 1)
    assert curves[:3] == first.position.curves and len(curves) == 6
    logits = torch.tensor(second.trees().logits(val.features, 1))
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(val.labels))
    assert float(loss) == pytest.approx(
        curves[second.position.best_epoch - 1]["val/loss"], abs=1e-5
    )


def test_trees_stop_even_when_no_group_can_be_held_out():
    train, plan = split(300, 0), fitting(model="gbdt")
    alone = {"train": train._replace(groups=train.labels)}
    (boosting := Fitting(plan.classes, plan.columns, alone, plan.options).boosting()).run()
    assert len(boosting.position.curves) < 50


def test_a_blend_survives_its_bundle_and_balance_finds_the_rare_class():
    recalls, test = [], split(1000, 2, 0.1)
    for balance in (None, True):
        plan = fitting(0.1, balance=balance)
        (trainer := plan.trainer(torch.device("cpu"))).run()
        (boosting := plan.boosting()).run()
        bundle, _ = plan.finish(trainer.network, boosting, {})
        loaded = TableBundle.load(bundle.dump(), "cpu")
        np.testing.assert_array_equal(loaded.logits(test.features), bundle.logits(test.features))
        scores = Scores.of(test.labels, loaded.logits(test.features), loaded.calibration)
        recalls.append(scores.per_class["recall"][1])
    assert recalls[1] > max(0.8, recalls[0] + 0.1)
    importance = bundle.importance(test.features)
    assert importance["a"] > 3 * max(importance["b"], importance["c"])


@pytest.mark.parametrize(("rows", "wild"), [(1, 5000), (12, 9999), (12, -9999)])
def test_wild_numbers_do_not_blind_the_network_to_their_column(rows, wild):
    plan, test = fitting(model="mlp", epochs=10), split(1000, 2)
    plan.splits["train"].features[:rows, 0] = wild
    (trainer := plan.trainer(torch.device("cpu"))).run()
    answers = plan.finish(trainer.network, None, {})[0].logits(test.features).argmax(1)
    assert np.mean(answers == test.labels) > 0.8


def test_the_network_scales_by_all_groups_and_sees_codes_beside_a_9999():
    features = np.random.default_rng(0).normal(size=(60_000, 3)).astype(np.float32)
    features[:, 0] += np.repeat([0, 100, 200, 300, 400], 12_000)
    features[:, 1] = np.resize([1, 2] * 50 + [9999], 60_000)
    (network := fitting().network()).standardise(features)
    assert 1 / network.scale[0] == pytest.approx(features[:, 0].std(), rel=0.01)
    assert 1 / network.scale[1] < 2


def test_balance_does_not_favour_a_mistyped_label():
    plan = fitting(0.2, balance=True, model="gbdt")
    plan.classes.append("yse")
    plan.splits["train"].labels[0] = 2
    (boosting := plan.boosting()).run()
    bundle, test = plan.finish(None, boosting, {})[0], split(1000, 2, 0.2)
    answers = bundle.calibration.decide(
        bundle.calibration.probabilities(bundle.logits(test.features))
    )
    assert set(answers) == {0, 1}


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 3)), min_size=5, max_size=60))
def test_folds_keep_groups_whole_and_no_class_is_in_one_alone(groups):
    labels, sizes = np.array(groups).T
    numbers = np.repeat(np.arange(len(groups)), sizes)
    folds = folds_of(Split(None, labels[numbers], numbers), 5)
    assert len(set(zip(numbers, folds, strict=True))) == len(groups)
    assert all(
        len(set(folds[labels[numbers] == label])) > 1
        or set(folds[labels[numbers] == label]) == {-1}
        for label in set(labels)
    )


def test_trees_find_a_sharp_limit_and_then_stop():
    def ruled(count, seed):
        rows = split(count, seed)
        return rows._replace(labels=(np.abs(rows.features[:, 0] - 0.5) < 0.1).astype(int))

    plan, new = fitting(model="gbdt"), ruled(2000, 2)
    splits = {"train": ruled(2000, 0), "val": ruled(400, 1)}
    (boosting := Fitting(plan.classes, plan.columns, splits, plan.options).boosting()).run()
    assert np.mean(boosting.trees().logits(new.features, 1).argmax(1) == new.labels) > 0.995
    assert len(boosting.position.curves) < 50
