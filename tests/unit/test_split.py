from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clfq import BadInput
from clfq.data import copies
from clfq.data.findings import Findings
from clfq.data.manifest import Sample
from clfq.data.split import assign, notes

seeds = st.integers(0, 2**31 - 1)
class_sizes = st.lists(st.integers(1, 80), min_size=2, max_size=8)
splits = st.sampled_from(["70/15/15", "80/20/0", "50/0/50", "8/1/1", "0.6/0.2/0.2", "100/0/0"])


def dataset(sizes, start=0, **fields):
    return [
        Sample(f"{label}/{n}", f"c{label}", content=f"{label}-{n}", **fields)
        for label, size in enumerate(sizes)
        for n in range(start, start + size)
    ]


@st.composite
def tangled(draw):
    """With copies, some under two labels, and with groups that cut across classes."""
    samples = dataset(draw(class_sizes))
    random = draw(st.randoms(use_true_random=True))
    links = st.sampled_from([0, 0.1, 0.9])
    copied, grouped = draw(links), draw(links)
    return [
        sample._replace(
            picture=random.choice(samples).content if random.random() < copied else sample.content,
            group=f"g{random.randrange(len(samples) // 3 + 1)}"
            if random.random() < grouped
            else None,
            error="damaged" if random.random() < 0.05 else None,
        )
        for sample in samples
    ]


def where(samples):
    return {sample.path: sample.split for sample in samples}


@given(tangled(), splits, seeds)
def test_the_split_is_complete_keeps_groups_whole_and_trains_on_every_class(samples, split, seed):
    done = assign(samples, split, seed)
    assert [sample._replace(split=None) for sample in done] == samples
    assert all((sample.split is None) == bool(sample.error) for sample in done)
    sides = defaultdict(set)
    for sample in (usable := [sample for sample in done if not sample.error]):
        for key in filter(None, (sample.picture, sample.group)):
            sides[key].add(sample.split)
    assert all(len(found) == 1 for found in sides.values())
    assert {s.label for s in usable if s.split == "train"} == {s.label for s in usable}


@given(tangled(), splits, seeds, st.randoms(use_true_random=True))
def test_the_split_ignores_the_order_and_the_names(samples, split, seed, random):
    shuffled = [s._replace(path=s.path[::-1]) for s in random.sample(samples, len(samples))]
    other = {path[::-1]: side for path, side in where(assign(shuffled, split, seed)).items()}
    assert other == where(assign(samples, split, seed))


@given(st.lists(st.integers(8, 200), min_size=2, max_size=8), seeds)
def test_the_split_is_stratified(sizes, seed):
    counts = Counter((s.label, s.split) for s in assign(dataset(sizes), "70/20/10", seed))
    for split, share in (("val", 0.2), ("test", 0.1)):
        assert all(abs(counts[f"c{n}", split] - share * size) <= 1 for n, size in enumerate(sizes))
        total = sum(number for (_, side), number in counts.items() if side == split)
        assert abs(total - share * sum(sizes)) <= 0.5


@given(st.integers(2, 8), st.integers(2, 40), seeds)
def test_groups_keep_the_proportions(size, classes, seed):
    samples = [
        s._replace(group=f"{s.label}-{n // size}")
        for n, s in enumerate(dataset([3 * size] * classes))
    ]
    counts = Counter(sample.split for sample in assign(samples, None, seed))
    assert all(
        counts[side] > 0 and abs(counts[side] - 0.15 * len(samples)) <= size
        for side in ("val", "test")
    )


def test_the_split_is_the_same_in_every_release():
    done = assign(dataset([10, 10]), None, 0)
    assert "".join(sample.split[1] for sample in done) == "errerrarrarrrrarrerr"
    assert where(assign(dataset([10, 10]), None, 1)) != where(done)


@given(class_sizes, st.integers(0, 30), seeds, seeds)
def test_a_grown_dataset_keeps_its_old_assignments_and_its_shares(sizes, more, seed, other_seed):
    old = assign(dataset(sizes), None, seed)
    renamed = [sample._replace(path=f"moved/{sample.path}", split=None) for sample in old]
    grown = assign(renamed + dataset([more] * len(sizes), start=100), None, other_seed, old)
    assert [sample.split for sample in grown[: len(old)]] == [sample.split for sample in old]
    assert abs(sum(s.split == "test" for s in grown) - 0.15 * len(grown)) <= len(sizes)


def test_a_new_copy_follows_its_old_original():
    old = assign(dataset([20, 20]), None, 0)
    tested = next(sample for sample in old if sample.split == "test")
    copy = Sample("new", tested.label, content="new", picture=tested.content)
    assert assign([*old, copy], None, 9, old)[-1].split == "test"


def test_counts_are_exact_and_leave_the_rest_unused():
    done = assign(dataset([100, 50]), "60/30/21", 0)
    assert Counter(s.split for s in done) == {"train": 60, "val": 30, "test": 21, None: 39}
    with pytest.raises(BadInput, match="there are 150"):
        assign(dataset([100, 50]), "150/30/21", 0)


@pytest.mark.parametrize(
    ("own", "split", "expected"),
    [
        ("val", None, {"train": 170, "val": 10}),
        ("val", "85/0/15", {"train": 144, "val": 10, "test": 26}),
        ("test", None, {"train": 140, "val": 30, "test": 10}),
    ],
)
def test_the_users_own_sets_are_kept(own, split, expected):
    samples = dataset([85, 85], given_split="train") + dataset([5, 5], 100, given_split=own)
    assert Counter(sample.split for sample in assign(samples, split, 0)) == expected


def test_a_group_that_the_users_own_sets_part_is_not_scored():
    own = [dataset([1], n, given_split="val", group=group)[0] for n, group in ((8, "a"), (9, "b"))]
    done = assign(dataset([2, 2], group="a") + own, None, 0)
    assert [sample.error for sample in done] == [*[None] * 4, "its group is also in train", None]


@given(seeds)
def test_nor_is_one_that_an_earlier_split_parts(seed):
    old = assign(dataset([30, 30]), None, seed)
    done = assign([s._replace(group=f"g{n // 2}") for n, s in enumerate(old)], None, seed, old)
    assert len({(s.group, s.split) for s in done if s.split}) == 30
    assert all(s.split == was.split for s, was in zip(done, old, strict=True) if not s.error)


def test_a_split_that_groups_cannot_fill_says_so():
    done = assign([sample._replace(group=sample.label) for sample in dataset([12, 12])], None, 0)
    assert notes(done, None, []) == [
        "There is no val or test set: too few images, or groups, to spare."
    ]


def test_five_images_and_a_class_of_one():
    done = assign(dataset([4, 1]), None, 0)
    assert Counter(sample.split for sample in done) == {"train": 3, "val": 1, "test": 1}
    assert "cannot be scored (none held out): c1" in Findings(done, ["c0", "c1"]).notes()[-1]


def test_a_class_of_a_few_images_among_many_is_warned_of():
    assert "c2 (3 images)" in Findings(dataset([30, 20, 3]), []).warnings()[0]
    stray = [s._replace(label=s.label.replace("c2", "To sort")) for s in dataset([30, 20, 15])]
    assert "--ignore 'To sort'" in Findings(stray, []).warnings()[0]
    assert not Findings(dataset([6, 4, 3]), []).warnings()


def test_copies_across_the_users_split_are_reported_and_exact_ones_are_not_scored():
    samples = dataset([6, 6], given_split="train")
    samples += [
        Sample("val/exact", "c0", "val", content="0-1"),
        Sample("val/resized", "c0", "val", content="resized"),
        Sample("val/fine", "c1", "val", content="fine"),
    ]
    done = assign(copies.mark(samples, [("0-2", "resized")]), None, 0)
    assert [sample.split for sample in done] == ["train"] * 12 + [None, "val", "val"]
    assert "2 pictures in more than one of your splits (1 of them still" in " ".join(
        Findings(done, []).notes()
    )


def test_a_class_whose_images_are_all_alike_is_not_one_picture():
    samples = dataset([10, 10])
    marked = copies.mark(samples, [(f"0-{n}", f"0-{n + 1}") for n in range(9)] + [("1-0", "1-1")])
    assert len({sample.picture for sample in marked}) == 19
