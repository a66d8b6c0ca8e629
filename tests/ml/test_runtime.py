import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from clfq.ml import runtime
from clfq.ml.devices import sparing_depthwise
from clfq.ml.images import backbones
from clfq.ml.images.bundle import ImageBundle, build
from clfq.ml.images.decode import Decoding
from support.pictures import encoded, photo

CNN = {"name": "cnn", "stride": 1, "widths": [8, 16], "mirror": True}


def bundle_of(name):
    architecture = CNN if name == "cnn" else backbones.find(name).architecture(32)
    torch.manual_seed(0)
    network = build(architecture, 3, torch.device("cpu")).eval()
    for weight in network.head.parameters():
        nn.init.normal_(weight, std=0.1)
    return ImageBundle(list("abc"), Decoding(32), architecture, network)


@pytest.mark.parametrize("name", ["cnn", "mobilenetv3_small_050", "squeezenet1_1"])
def test_many_images_go_through_onnx_runtime_with_the_answers_of_a_few(name):
    bundle, files = bundle_of(name), [b"junk", *(encoded(photo(n, (40, 40))) for n in range(70))]
    few, many = bundle.predict(files[:20]), bundle.predict(files)
    assert bundle._quick and many.errors[:20] == few.errors and many.errors[0]
    np.testing.assert_allclose(many.probabilities[:20], few.probabilities, atol=1e-4)


def test_a_network_that_traces_wrongly_is_left_to_pytorch():
    network = nn.Conv2d(3, 1, 1)
    assert runtime.for_pixels(network, lambda images: network(images.float()), 4)
    assert not runtime.for_pixels(network, lambda x: network(x.float()) + float(x.sum()), 4)


def test_predicting_from_several_threads_leaves_torchs_threads_as_they_were():
    before, bundle, files = torch.get_num_threads(), bundle_of("cnn"), [encoded(photo(0))] * 8
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(bundle.predict, [files] * 6))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == before


def test_depthwise_layers_keep_float32_gradients_under_autocast():
    layer, images = nn.Conv2d(4, 4, 5, 2, groups=4), torch.randn(2, 4, 12, 12)
    plain = copy.deepcopy(layer)
    with sparing_depthwise(layer), torch.autocast("cpu", torch.bfloat16):
        layer(images).square().sum().backward()
    plain(images).square().sum().backward()
    assert torch.equal(layer.weight.grad, plain.weight.grad) and "forward" not in vars(layer)
