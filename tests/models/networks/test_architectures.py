import numpy as np
import pytest
import torch
from torchvision.ops import complete_box_iou

from tests.support.tiny_models import CLASS_NAMES, LABELS, generate_images, get_tiny_model_path
from unglint import Detector
from unglint.core.errors import InputError
from unglint.inference.backends.onnx_runtime import OnnxRuntimeSession
from unglint.inference.boxes import compute_pairwise_iou
from unglint.models.checkpoint import load_checkpoint
from unglint.models.networks.anchors import cluster_anchors
from unglint.models.networks.architectures import build_network
from unglint.models.networks.attention import Carafe
from unglint.models.networks.iou import compute_complete_iou, compute_efficient_iou
from unglint.models.networks.network import Targets
from unglint.models.networks.network_config import ARCHITECTURES, create_network_config


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model_path(request, tmp_path_factory):
    return get_tiny_model_path(request.param, tmp_path_factory)


def test_exported_overfitted_network_detects_its_training_defects(model_path):
    detector = Detector(model_path, threads=1)
    for image, labels in zip(generate_images(), LABELS, strict=True):
        defects = detector(image, min_score=0.1)
        for label in labels:
            best_defect = next(defect for defect in defects if defect.label == CLASS_NAMES[label[4]])
            assert compute_pairwise_iou(np.array([best_defect.box]), label[None]) > 0.5


def test_export_matches_pytorch_at_an_unverified_input_size(model_path):
    network = load_checkpoint(model_path.with_suffix(".pt")).restore_network()
    image = np.tile(generate_images()[2:3], (1, 2, 4))[:, :160, :352] / np.float32(255)
    with torch.no_grad():
        expected = network.head.decode_outputs(network(torch.from_numpy(image[None])))[0].numpy()
    actual = OnnxRuntimeSession(model_path.read_bytes(), model_path, 1).run_encoded(image)["cells"]
    np.testing.assert_allclose(actual, expected, 1e-3, 1e-2)


def count_parameters(architecture, **options):
    config = create_network_config(architecture, **options).model_copy(update={"channel_count": 3, "class_count": 80})
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in build_network(config).parameters())


def test_parameter_counts_match_published_values():
    assert count_parameters("yolov5", width=0.5) == pytest.approx(7.2e6, rel=0.01)
    assert count_parameters("yolo11") == pytest.approx(2.6e6, rel=0.01)
    assert count_parameters("mf-yolo11") == pytest.approx(count_parameters("yolo11"), rel=0.03)
    assert count_parameters("yolo11", depth=1) > count_parameters("yolo11")
    assert count_parameters("swift", depth=1) > count_parameters("swift")


@pytest.mark.parametrize("size_options", [{"width": 0.5}, {"depth": 1.5}])
def test_swift_rejects_a_size_beyond_its_pretrained_backbone(size_options):
    with pytest.raises(InputError, match="pretrained backbone"):
        create_network_config("swift", **size_options)


@pytest.mark.parametrize(
    ("baseline", "improvement"),
    [
        *(("yolov5", name) for name in ("dc3", "cbam", "carafe", "ca")),
        ("yolo11", "msis"),
        ("yolo11", "focal-modulation"),
    ],
)
def test_improvement_can_be_enabled_individually(baseline, improvement):
    assert count_parameters(baseline, added_improvements=(improvement,)) != count_parameters(baseline)


def test_network_without_its_improvements_equals_its_baseline():
    assert count_parameters("yolov5-w", removed_improvements=("dc3", "cbam", "carafe")) == count_parameters("yolov5")


def test_unsupported_improvement_is_rejected_with_the_valid_values():
    with pytest.raises(InputError, match=r"cbam.*--without: msis"):
        create_network_config("yolo11", added_improvements=("cbam",))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_six_channel_batch_without_labels_has_finite_gradients(architecture):
    network = build_network(create_network_config(architecture).model_copy(update={"channel_count": 6}))
    empty_targets = Targets(torch.full((2, 1, 4), -1.0), torch.full((2, 1), -1))
    network.head.compute_loss(network(torch.rand(2, 6, 64, 64)), empty_targets, (64, 64)).backward()
    gradients = torch.cat([weight.grad.flatten() for weight in network.parameters() if weight.grad is not None])
    assert gradients.isfinite().all()
    assert gradients.any()


def test_ciou_matches_torchvision():
    corners = torch.rand(2, 50, 2, generator=torch.Generator().manual_seed(0)) * 20
    boxes_a, boxes_b = torch.cat([corners, corners + 5 + corners.flip(0, 2)], dim=2)
    expected = complete_box_iou(boxes_a, boxes_b).diagonal()
    torch.testing.assert_close(compute_complete_iou(boxes_a, boxes_b), expected, atol=1e-4, rtol=0)


def test_eiou_matches_its_published_definition():
    # A 2x2 box inside a 4x2 box: IoU 1/2, centre distance 1 on a diagonal of sqrt(20), width difference 2 of 4.
    actual = compute_efficient_iou(torch.tensor([0.0, 0, 4, 2]), torch.tensor([0.0, 0, 2, 2]))
    assert actual == pytest.approx(0.5 - 0.05 - 0.25)


def test_carafe_with_a_centre_only_kernel_is_nearest_neighbour_upsampling():
    carafe = Carafe(8)
    features = torch.rand(2, 8, 3, 5)
    with torch.no_grad():
        carafe.kernels[-1].weight.zero_()
        carafe.kernels[-1].bias.view(4, 25)[:, 12] = 50
        torch.testing.assert_close(carafe(features), features.repeat_interleave(2, 2).repeat_interleave(2, 3))


def test_clustered_anchors_converge_to_the_label_sizes():
    sizes = np.array([(8, 8), (6, 40), (50, 8), (25, 25), (20, 90), (120, 20), (60, 60), (80, 170), (200, 200)])
    noisy_sizes = np.repeat(sizes, 30, axis=0) * np.random.default_rng(0).uniform(0.9, 1.1, (270, 2))
    np.testing.assert_allclose(cluster_anchors(np.hstack([noisy_sizes, 2 * noisy_sizes])), sizes, rtol=0.08)
