import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch

from clfq.ml import BadInput, checkpoint, inference
from clfq.ml.answers import Calibration
from clfq.ml.calibrate import best_temperature
from clfq.ml.images.bundle import ImageBundle
from clfq.ml.images.decode import Decoding
from support.pictures import encoded
from support.training import arrows, examples, trained, trainer_for

CPU = torch.device("cpu")


def same_weights(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def test_classes_that_are_mirror_images_are_learnt():
    splits = {"train": examples(*arrows(200, 0)), "test": examples(*arrows(100, 1))}
    assert trained(splits, epochs=12)[2].scores["test"].summary()["accuracy"] > 0.97


@pytest.mark.parametrize("pauses", [1, 3, 4, 6, 11])
def test_a_resumed_training_ends_with_the_very_same_weights(pauses):
    splits = {"train": examples(*arrows(40, 0)), "val": examples(*arrows(10, 1))}
    whole, first = (trainer_for(splits, epochs=3, batch_size=16) for _ in range(2))
    whole.run()
    countdown = iter(range(pauses - 1))
    with pytest.raises(StopIteration):
        first.run(lambda: next(countdown))

    second = trainer_for(splits, epochs=3, batch_size=16)
    tensors, notes = checkpoint.load(checkpoint.dump(checkpoint.snapshot(first, threads=7)))
    checkpoint.restore(second, tensors)
    second.run()
    assert notes == {"threads": 7}
    assert second.position.curves == whole.position.curves
    assert same_weights(second.network, whole.network)


def test_the_best_epoch_is_kept_and_patience_ends_the_run():
    pixels, labels = arrows(60, 0)
    splits = {"train": examples(pixels, labels), "val": examples(pixels, 1 - labels)}
    _, trainer, fitted = trained(splits, epochs=30, patience=3, metric="accuracy")
    at = trainer.position
    assert len(at.curves) == at.best_epoch + 3 < 30
    assert fitted.scores["val"].summary()["accuracy"] == max(p["val/accuracy"] for p in at.curves)


@pytest.mark.parametrize(("images", "batch_size", "steps"), [(65, 64, 2), (2, 64, 1), (5, 2, 3)])
def test_awkward_batches_train(images, batch_size, steps):
    trainer = trainer_for({"train": examples(*arrows(images, 0))}, epochs=1, batch_size=batch_size)
    trainer.run()
    assert (trainer.position.step, trainer.position.best_epoch) == (steps, 1)


def test_rows_that_alternate_by_class_are_not_mirrored_a_class_at_a_time():
    (trainer := trainer_for({"train": examples(*arrows(200, 0))}, epochs=12)).run()
    assert min(point["train/accuracy"] for point in trainer.position.curves[-3:]) > 0.95


def test_a_step_is_not_tried_again_once_its_update_has_begun(monkeypatch):
    trainer, calls = trainer_for({"train": examples(*arrows(20, 0))}, epochs=1), []

    def full():
        calls.append(1)
        raise MemoryError

    monkeypatch.setattr(trainer.optimisers[-1], "step", full)
    with pytest.raises(MemoryError):
        trainer.run()
    assert calls == [1]


def test_a_class_with_one_validation_image_does_not_outvote_the_others():
    trainer = trainer_for({"train": examples(arrows(40, 0)[0], np.arange(40) // 36)})
    labels = torch.tensor([0] * 20 + [1])
    right = torch.stack([1.0 - labels, 1.0 * labels], 1)
    but_the_one, but_half_the_rest = right.clone(), right.clone()
    but_the_one[-1], but_half_the_rest[:10] = right[0], right[-1]
    losses = [
        trainer._measure("val", logits, labels)["val/calibrated_loss"]
        for logits in (but_the_one, but_half_the_rest)
    ]
    assert losses[0] < losses[1]


def test_a_diverged_loss_is_refused_with_advice():
    with pytest.raises(BadInput, match="lower --lr"):
        trainer_for({"train": examples(*arrows(40, 0))}, epochs=3, lr=1e30).run()


_CRAMPED = """
import resource, psutil, torch
from support.training import arrows, examples, trainer_for
torch.set_num_threads(1)
splits = {"train": examples(*arrows(512, 0, side=128))}
trainer_for({"train": examples(*arrows(4, 0, side=128))}, epochs=1).run()
trainer = trainer_for(splits, epochs=1, batch_size=512)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 200 * 2**20, -1))
trainer.run()
print(trainer.position.micro_batch, trainer.position.step, trainer.position.curves[0]["train/loss"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_running_out_of_memory_halves_the_micro_batch_and_keeps_the_batch(request):
    tests = request.config.rootpath / "tests"
    ran = subprocess.run(
        [sys.executable, "-c", _CRAMPED], cwd=tests, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    micro_batch, steps, loss = map(float, ran.stdout.split())
    assert micro_batch < 512
    assert steps == 1
    assert loss == pytest.approx(np.log(2), abs=1e-3)  # each image counted once


def test_temperature_undoes_overconfidence_and_stays_modest_on_little_evidence():
    torch.manual_seed(0)
    logits = torch.randn(4000, 3) * 2
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert best_temperature(3 * logits, labels)[0] == pytest.approx(3, rel=0.1)
    few = torch.tensor([[2.0, 0.0], [0.0, 2.0]])
    assert (few / best_temperature(few, torch.tensor([0, 1]))[0]).softmax(1).max() < 0.8


def test_a_bundle_comes_back_whole_and_marks_unreadable_inputs():
    from PIL import Image

    pixels, labels = arrows(20, 0)
    trainer = trainer_for({"train": examples(pixels, labels)}, epochs=1)
    trainer.run()
    architecture = {"name": "cnn", "stride": 1, "widths": [16, 32, 64], "mirror": True}
    bundle = ImageBundle(
        ["猫", "=b"], Decoding(16), architecture, trainer.network, Calibration(0.5)
    )
    files = [encoded(Image.fromarray(pixels[0])), b"<html>"]
    loaded = ImageBundle.load(bundle.dump(), CPU)
    found = loaded.predict(files)
    assert loaded.classes == ["猫", "=b"]
    assert found.errors == [None, "not an image"]
    assert np.array_equal(found.probabilities, bundle.predict(files).probabilities, equal_nan=True)
    assert np.isnan(found.probabilities).all(1).tolist() == [False, True]

    newer = bundle.dump()["bundle.json"].replace(b'"format": 1', b'"format": 2')
    with pytest.raises(BadInput, match="format version 2"):
        ImageBundle.load({"bundle.json": newer}, CPU)


def test_ml_imports_nothing_else_of_clfq():
    code = (
        "import sys, clfq.ml.images.fitting, clfq.ml.tables.fitting, clfq.ml.portable;"
        "print([m for m in sys.modules if m.split('.')[0] in ('redis', 'pydantic', 'mlflow') "
        "or m.startswith('clfq.') and not m.startswith('clfq.ml')])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_scoring_keeps_no_batchs_own_output_as_that_would_fragment_the_heap():
    made, alive = [], []

    def network(inputs):
        alive.append(sum(part() is not None for part in made))
        made.append(weakref.ref(part := inputs[:, :2].clone()))
        return part

    found = inference.outputs(network, lambda index: index[:, None].expand(-1, 2**18), 9)
    assert found[:, 0].tolist() == list(range(9))
    assert len(alive) == 5 and max(alive) == 1
