"""Recipes' networks, backbones, uneven classes, thresholds and explanations."""

import io

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants, errors
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from torchvision import models

from clfq.ml import BadInput, calibrate
from clfq.ml.images import backbones
from clfq.ml.images.augment import PRESETS, Augment
from clfq.ml.images.bundle import build
from clfq.ml.images.heatmaps import _with_calm_corners, heatmaps
from clfq.ml.images.plan import for_backbone, for_layers
from clfq.ml.scores import Scores
from clfq.reports.training import Evidence, Report
from clfq.specs import TrainSpec
from support.machines import free_port
from support.training import arrows, examples, trained

CPU = torch.device("cpu")


def test_a_hub_timeout_of_years_still_lets_a_download_connect(monkeypatch, tmp_path):
    address = f"http://127.0.0.1:{free_port()}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between its retries
    with pytest.raises(backbones.NoHub) as refusal:
        backbones.download(backbones.find("resnet18"))
    assert isinstance(refusal.value.__cause__, errors.LocalEntryNotFoundError)


def planned(recipe, classes=2, **options):
    spec = TrainSpec.parse(data="photos", recipe=recipe, **options)
    plan = for_layers(spec.size, 1000, spec.model_dump())
    return plan.body, build(plan.architecture, classes, CPU)


@pytest.mark.parametrize(
    ("recipe", "classes", "parameters"),
    [("catdog-cnn", 2, 1_212_513), ("flowers-cnn", 4, 30_660), ("insects-cnn", 2, 846_932)],
)
def test_each_recipe_has_its_published_number_of_parameters(recipe, classes, parameters):
    assert sum(weight.numel() for weight in planned(recipe, classes)[1].parameters()) == parameters


def test_vgg16_transfer_trains_a_head_on_all_of_vgg16():
    spec = TrainSpec.parse(data="photos", recipe="vgg16-transfer")
    backbone = backbones.find(spec.model)
    with torch.device("meta"):
        trunk = backbones.trunk(backbone.library, backbone.model, spec.size)
    assert sum(weight.numel() for weight in trunk.parameters()) == 134_260_544
    assert (spec.tune, spec.fit, spec.enlarge) == ("head", "pad", False)


def test_a_recipes_settings_reach_the_optimiser_and_flags_override_them():
    recipe, network = planned("catdog-cnn", epochs=3)
    (optimiser,) = recipe.optimisers(network)
    assert isinstance(optimiser, torch.optim.RMSprop)
    assert optimiser.defaults.items() >= {"lr": 0.001, "alpha": 0.9, "eps": 1e-7}.items()
    assert (recipe.epochs, recipe.batch_size, recipe.rate(0.9), recipe.augment) == (
        3,
        16,
        1,
        Augment(),
    )
    assert not any(w.any() for name, w in network.named_parameters() if name.endswith("bias"))
    assert planned("flowers-cnn")[0].augment == Augment(zoom=0.2, shear=0.2, flip=True)


def test_layers_that_do_not_fit_are_named():
    with pytest.raises(BadInput, match=r"Layer 7 \(conv\)"):
        planned("catdog-cnn", size=16)
    with pytest.raises(BadInput, match="softmax"):
        planned("catdog-cnn", classes=3)


def test_a_flip_alone_is_exact_and_presets_fade_to_the_plain_image():
    images, mirrored = torch.rand(4, 3, 16, 16) * 255, torch.tensor([0.0, 1, 0, 1])
    expected = torch.where(mirrored.view(4, 1, 1, 1) > 0, images.flip(3), images)

    def views(augment, progress):
        return augment(images, mirrored, *augment.at(progress, 16))

    assert torch.allclose(views(Augment(flip=True), 0.5), expected, atol=1e-2)
    assert torch.allclose(views(PRESETS["strong"], 1.0), expected, atol=1e-2)
    assert not torch.allclose(views(PRESETS["strong"], 0.5), expected, atol=10)


def transfer(name, size, weights=None):
    return build(backbones.find(name).architecture(size), 2, CPU, weights)


def saved(state):
    file = io.BytesIO()
    torch.save(state, file)
    return backbones.from_file(file.getvalue())


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("resnet18", 64),
        ("test_vit", 96),
        ("swin_tiny_patch4_window7_224", 224),
        ("squeezenet1_1", 64),
        ("shufflenet_v2_x0_5", 64),
    ],
)
def test_backbones_of_every_kind_classify_and_show_where_they_looked(name, size):
    torch.manual_seed(0)  # a random head may find no evidence at all
    network = transfer(name, size)
    torch.nn.init.normal_(network.head.plain.weight)
    heat = heatmaps(network, torch.rand(2, 3, size, size) * 255, torch.tensor([0, 1]))
    assert (heat.shape, heat.max()) == ((2, size, size), 1)


def test_a_users_weights_load_whole_or_are_refused():
    theirs = models.resnet18(num_classes=7).eval()
    weights = saved({"state_dict": {f"module.{k}": v for k, v in theirs.state_dict().items()}})
    ours, images = transfer("resnet18", 64, weights), torch.rand(2, 3, 64, 64)
    theirs.fc = torch.nn.Identity()
    normalised = (images - torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)) / torch.tensor(
        [0.229, 0.224, 0.225]
    ).view(3, 1, 1)
    assert torch.allclose(ours.features(images * 255), theirs(normalised), atol=1e-3)

    for other in ("resnet34", "shufflenet_v2_x0_5"):
        with pytest.raises(BadInput, match="do not fit"):
            transfer(other, 64, weights)
    with pytest.raises(BadInput, match="tensors alone"):
        saved(timm.create_model("test_resnet"))


@pytest.mark.parametrize(
    ("name", "close"), [("resnet81", "resnet18"), ("resnet18.a1_in1", "resnet18.a1_in1k")]
)
def test_an_unknown_backbone_gets_a_suggestion(name, close):
    with pytest.raises(BadInput, match=f"Did you mean {close}"):
        backbones.find(name)


def faint_spots(common, rare, seed):
    """Noise, in which the rare class has a patch that is only a little brighter."""
    random = np.random.default_rng(seed)
    pixels = random.normal(120, 30, (common + rare, 16, 16, 3))
    pixels[common:, 5:11, 5:11] += 11
    return examples(pixels.clip(0, 255).astype(np.uint8), np.repeat([0, 1], [common, rare]))


def test_a_rare_class_is_found_by_default():
    sizes = {"train": (1200, 40), "val": (300, 20), "test": (600, 60)}
    splits = {name: faint_spots(*counts, seed) for seed, (name, counts) in enumerate(sizes.items())}
    evened, plain = (
        trained(splits, epochs=3, balance=on)[2].scores["test"] for on in (True, False)
    )
    assert evened.per_class["recall"][1] > plain.per_class["recall"][1] + 0.2
    assert evened.summary()["balanced_accuracy"] > plain.summary()["balanced_accuracy"]


@given(st.integers(0, 999), st.floats(0.05, 1), st.floats(0.05, 1))
def test_thresholds_reach_their_recall_on_validation(seed, first, second):
    torch.manual_seed(seed)
    labels = torch.arange(90) % 3
    logits = torch.randn(90, 3) + 2 * torch.eye(3)[labels]
    calibration = calibrate.fit(logits, labels, torch.tensor([0, -1.0, -2]), {2: first, 0: second})
    probabilities = calibration.probabilities(logits.numpy())
    recall = Scores(labels.numpy(), calibration.decide(probabilities), probabilities).per_class[
        "recall"
    ]
    assert first - 1e-6 <= recall[2] < first + 1 / 30 + 1e-6
    assert np.allclose(probabilities.sum(1), 1)


@given(st.integers(0, 999))
def test_scores_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels, probabilities = np.arange(40) % 4, random.dirichlet(np.ones(4), 40)
    guesses = probabilities.argmax(1)
    scores = Scores(labels, guesses, probabilities)
    assert scores.summary() == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, guesses),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, guesses),
            "macro_f1": metrics.f1_score(labels, guesses, average="macro"),
            "log_loss": metrics.log_loss(labels, probabilities),
        }
    )
    assert scores.interval()[0] < scores.summary()["accuracy"] < scores.interval()[1]


def test_wrong_labels_are_doubted():
    pixels, labels = arrows(300, 0)
    labels[[5, 50, 120]] ^= 1
    fitting, trainer, _ = trained({"train": examples(pixels, labels)}, epochs=30)
    assert sorted(fitting.doubted(trainer, 3)) == [(row, 1 - labels[row]) for row in (5, 50, 120)]


def test_the_report_stays_small_with_many_classes():
    random, classes = np.random.default_rng(0), [f"<class {n}>" for n in range(200)]
    labels, probabilities = np.arange(1000) % 199, random.dirichlet(np.ones(200), 1000)
    curves = [{"train/loss": 1.0, "train/accuracy": 0.5}]
    scores = Scores(labels, probabilities.argmax(1), probabilities)
    files = Report(
        "job", "cnn", "image", classes, scores, "test", [], Evidence([]), curves, 1
    ).files()
    assert len(files["report.html"]) < 200_000
    assert b"The other 175 classes" in files["report.html"]
    assert not any(b"<class" in content for content in files.values())


def test_a_heads_rate_is_not_turned_on_the_trunk_by_augmentation():
    for views in ({"augment": "strong"}, {"flip": False}):
        with pytest.raises(BadInput, match="would ruin"):
            TrainSpec(data="a", lr=0.05, **views).check("image")
    for insisting in ({"tune": "last"}, {"optimizer": "sgd"}):
        (spec := TrainSpec(data="a", lr=0.05, augment="strong", **insisting)).check("image")
        assert for_backbone({}, True, 500, spec.model_dump()).body.lr == 0.05


@pytest.mark.parametrize(("rate", "tuned"), [(1e-4, True), (1e-3, False), (0.1, False)])
def test_a_given_rate_is_adams_and_settles_what_is_trained(rate, tuned):
    made = for_backbone({}, True, 500, TrainSpec(data="a", lr=rate).model_dump())
    trained, other = (made.body, made.head) if tuned else (made.head, made.body)
    assert (trained.lr, trained.optimizer, other, made.good_enough) == (rate, "adam", None, None)


def test_a_corner_glows_only_as_much_as_a_cell_beside_it():
    heat = torch.zeros(1, 1, 7, 7)
    heat[0, 0, [0, 6, 6], [0, 6, 5]] = torch.tensor([9.0, 9, 4])
    assert _with_calm_corners(heat)[0, 0, [0, 6, 6], [0, 6, 5]].tolist() == [0, 4, 4]
