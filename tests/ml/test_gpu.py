"""The CUDA path. These need only ml/, torch, timm, Pillow and safetensors."""

import numpy as np
import pytest
import torch
from PIL import Image

from clfq.ml import checkpoint
from clfq.ml.images import backbones
from clfq.ml.images.bundle import ImageBundle, build
from clfq.ml.images.card import Decoder
from clfq.ml.images.decode import Decoding
from clfq.ml.images.fitting import Fitting
from clfq.ml.images.heatmaps import heatmaps
from clfq.ml.images.plan import for_backbone
from support.pictures import encoded, photo
from support.training import arrows, examples, trained, trainer_for

pytestmark = pytest.mark.gpu


def on_gpu(side=16, images=200):
    return {
        name: examples(*arrows(images, seed, side), "cuda")
        for seed, name in enumerate(("train", "val", "test"))
    }


def test_a_model_trained_on_the_gpu_learns_and_predicts_alike_on_the_cpu():
    fitting, trainer, fitted = trained(on_gpu(), epochs=12)
    assert fitted.scores["test"].summary()["accuracy"] > 0.97
    bundle = ImageBundle(
        ["left", "right"], Decoding(16), fitting.plan.architecture, trainer.network
    )

    files = [encoded(Image.fromarray(image)) for image in arrows(50, 9)[0]]
    on_cpu = ImageBundle.load(bundle.dump(), torch.device("cpu")).predict(files)
    assert np.allclose(bundle.predict(files).probabilities, on_cpu.probabilities, atol=5e-3)  # TF32


def test_a_checkpoint_from_the_cpu_resumes_on_the_gpu():
    first = trainer_for({"train": examples(*arrows(200, 0))}, epochs=12)
    countdown = iter(range(20))
    with pytest.raises(StopIteration):
        first.run(lambda: next(countdown))
    second = trainer_for({"train": on_gpu()["train"]}, epochs=12)
    checkpoint.restore(second, checkpoint.snapshot(first))
    second.run()
    assert second.position.curves[-1]["train/accuracy"] > 0.95


def test_a_full_card_halves_the_micro_batch():
    trainer = trainer_for(on_gpu(256, 512), epochs=1, batch_size=512)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
    try:
        trainer.run()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert trainer.position.micro_batch < 512
    assert trainer.position.step == 1


def test_a_backbone_fine_tunes_and_explains_itself_on_the_gpu():
    architecture, splits = backbones.find("resnet18").architecture(64), on_gpu(64)
    plan = for_backbone(architecture, False, 200, {"epochs": 2})
    fitting = Fitting(plan, build(architecture, 2, torch.device("cuda")), splits, {})
    (trainer := fitting.trainer()).run()
    assert np.isfinite(fitting.finish(trainer, {}).scores["test"].probabilities).all()
    heat = heatmaps(fitting.network, splits["val"].plain(torch.arange(2)), torch.tensor([0, 1]))
    assert heat.shape == (2, 64, 64)


@pytest.mark.parametrize(
    ("resident", "optimizer"), [(True, "muon"), (True, "sgd"), (True, "rmsprop"), (False, "adam")]
)
def test_graphs_and_prefetching_change_no_result_and_no_step_waits_for_the_card(
    resident, optimizer, monkeypatch
):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    if not resident:
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    losses = []
    for wary in (True, False):
        trainer = trainer_for(
            {"train": on_gpu(images=640)["train"]}, epochs=12, optimizer=optimizer
        )
        trainer.wary = wary

        def forbid_waiting(trainer=trainer):
            torch.cuda.set_sync_debug_mode(
                "error" if 205 <= trainer.position.step < 215 else "default"
            )

        trainer.run(forbid_waiting)
        losses.append([point["train/loss"] for point in trainer.position.curves])
    assert losses[1] == pytest.approx(losses[0], abs=0.05)
    assert 230 < len(replays) < 240


def test_the_card_decodes_as_the_cores_do():
    files, device = [encoded(photo(n), "JPEG") for n in range(70)] + [b"junk"], torch.device("cuda")
    cores, errors = Decoder(device, on_card=False)(files, Decoding(224))
    for on_card in (None, True):
        images, theirs = Decoder(device, on_card)(files, Decoding(224))
        assert theirs == errors and (images.float() - cores).abs().mean() < 2


@pytest.mark.parametrize("on_card", [True, False])
def test_decoding_beside_the_network_changes_no_answer(on_card):
    architecture, device = backbones.find("resnet18").architecture(224), torch.device("cuda")
    torch.manual_seed(0)
    network = build(architecture, 2, device).eval()
    torch.nn.init.normal_(network.head.plain.weight, std=0.1)
    bundle = ImageBundle(["a", "b"], Decoding(224), architecture, network)
    bundle._decoder = Decoder(device, on_card)
    files = [encoded(photo(n), "JPEG") for n in range(50)]
    with torch.no_grad():
        network.head.standardise(network.features(bundle._decoder(files, bundle.decoding)[0]))
    alone = bundle.predict(files).probabilities
    assert alone[:, 0].std() > 0.1
    assert np.allclose(bundle.predict(60 * files).probabilities, np.tile(alone, (60, 1)), atol=0.02)
