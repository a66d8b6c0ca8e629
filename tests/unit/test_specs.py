import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from clfq import BadInput, models, text
from clfq.cluster.slots import Gpu, Slot, slots, visible
from clfq.specs import TRIED, SweepSpec, TrainSpec
from clfq.values import is_job, job_id, parsed, seconds
from clfq_worker.proposals import proposals


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"recall": "0.9"}, "scratch=0.98"),
        ({"recall": "a=2"}, "--recall a=2: give a share, such as a=0.8"),
        ({"model": "cnn", "tune": "head"}, "needs a pretrained model"),
        ({"tune": "head", "flip": True}, "--tune last"),
        ({"weights": "w.pt"}, "needs the --model"),
        ({"recipe": "catdog"}, "catdog-cnn"),
        ({"layers": [{"type": "conv"}]}, "layers, number 1, conv, filters"),
        ({"layers": [{"type": "relu"}]}, '"output"'),
        ({"epochs": "0"}, "--epochs 0"),
        ({"batch_size": "many"}, "--batch-size many"),
        ({"lr": "nan"}, "--lr nan"),
        ({"priority": 10}, "--priority 10"),
        ({"split": "70-30"}, "70/15/15"),
        ({"split": "0/50/50"}, "cannot be zero"),
        ({"device": "tpu"}, "'auto', 'gpu' or 'cpu'"),
        ({"timeout": "soon"}, "45m"),
        ({"queue": "a b"}, "letters"),
        ({"after": ["x"]}, "job's number"),
        ({"epoch": 3}, "Did you mean epochs?"),
    ],
)
def test_a_wrong_option_is_named_with_its_fix(options, words):
    with pytest.raises(BadInput) as refusal:
        TrainSpec.parse(data="photos", **options).check("image")
    assert words in str(refusal.value)


@given(
    st.sampled_from(sorted(TrainSpec.model_fields.keys() - {"layers", "recipe"})),
    st.text(max_size=12),
)
def test_any_text_is_refused_clearly_or_survives_storage(name, value):
    try:
        spec = TrainSpec.parse(**{"data": "photos", name: value})
    except BadInput as refusal:
        assert f"--{name.replace('_', '-')}" in str(refusal)
    else:
        assert TrainSpec.model_validate_json(spec.model_dump_json()) == spec


def test_times_take_units():
    assert [seconds(value) for value in ("90", "1.5m", "2h", "7d", 3)] == [90, 90, 7200, 604800, 3]


@given(st.lists(st.integers(0, 10**6), unique=True))
def test_natural_order_is_numeric(numbers):
    names = [f"a/{number}.jpg" for number in numbers]
    assert sorted(names, key=text.natural) == [f"a/{number}.jpg" for number in sorted(numbers)]


CARDS = [Gpu(number, f"GPU-{number}abc", "H100", 0, 80) for number in range(4)]


def test_a_worker_starts_for_each_visible_gpu():
    assert [slot.gpu_uuid for slot in slots(visible(CARDS, "3,GPU-1a"), Slot())] == [
        "GPU-3abc",
        "GPU-1abc",
    ]
    assert [slot.gpu for slot in slots(CARDS, Slot(), only=[0, 2], per_gpu=2)] == [0, 2, 0, 2]
    assert [slot.gpu for slot in slots(visible(CARDS, ""), Slot())] == [None]
    assert [slot.gpu for slot in slots(CARDS, Slot(), only=[])] == [None]
    with pytest.raises(BadInput, match="no GPU 7"):
        slots(CARDS, Slot(), only=[7])


nonsense = st.text("0123456789.,=-e:@/ abjlmor_'\0", max_size=14) | st.text(max_size=6)
toml_values = st.recursive(
    st.integers(-(2**63), 2**63 - 1) | st.floats() | st.booleans() | nonsense,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "units", "a"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=400)
@given(st.sampled_from([*SweepSpec.model_fields, "junk", "cls"]), toml_values)
def test_any_recipe_is_taken_or_refused_clearly(tmp_path_factory, name, value):
    recipe = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    recipe.write_text(tomli_w.dumps({name: value}))
    for kind in (TrainSpec, SweepSpec):
        try:
            spec = kind.parse(data="photos", recipe=str(recipe))
            spec.check("image")
        except BadInput as refusal:
            assert str(refusal).endswith((".", "?"))
        else:
            assert kind.model_validate_json(spec.model_dump_json()) == spec


@settings(max_examples=400)
@given(st.sampled_from(TRIED), nonsense)
def test_any_values_to_try_are_refused_clearly_or_give_a_trial(name, written):
    try:
        spec = SweepSpec.parse(data="photos", tries=f"{name}={written}")
        spec.check("image")
    except BadInput as refusal:
        assert "--" in str(refusal)
    else:
        assert spec.trial(next(proposals(spec, []))).kind == "train"


@settings(max_examples=400)
@given(st.sampled_from(["", "job:", "models:/", "a@"]), nonsense)
def test_any_model_reference_is_refused_clearly_or_has_one_meaning(prefix, rest):
    written = prefix + rest
    try:
        models.check_written(written)
        meanings = [is_job(written) and parsed(job_id, written) >= 0, ":/" in written]
        meanings.append(not any(meanings) and "'" not in models.name_and_alias(written)[0])
    except BadInput as refusal:
        assert written.strip() in str(refusal)
    else:
        assert sum(meanings) == 1


def test_a_share_may_be_written_as_a_percentage():
    spec = TrainSpec.parse(data="a", recall=["ill=98.1%"], crop="7 %")
    assert (spec.recall, spec.crop) == ({"ill": 0.981}, 0.07)
