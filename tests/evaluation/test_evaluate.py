from unittest.mock import Mock

import pytest

from tests.support.marker_model import create_marked_image, write_marker_model
from unglint.datasets.sample import Label, Sample
from unglint.evaluation.error_rates import Rate
from unglint.evaluation.evaluate import Evaluation, evaluate_sample
from unglint.files.images import write_image
from unglint.inspection.inspector import Inspector
from unglint.inspection.recipe import Recipe, Rule
from unglint.kernels.backend import CpuBackend

BOX = (40, 16, 48, 24)


@pytest.fixture
def inspector(tmp_path):
    recipe = Recipe.model_construct(model=write_marker_model(tmp_path / "model.onnx"), rules=(Rule(),))
    return Inspector(recipe, CpuBackend())


def write_sample(path, is_labelled, is_marked):
    write_image(path, create_marked_image([BOX] if is_marked else []))
    return Sample(path, (128, 96), (Label("pit", BOX),) if is_labelled else (), path.stem)


def test_sample_is_fused_once_for_its_verdict_scores_and_label_sizes(inspector, tmp_path, monkeypatch):
    preprocessor = inspector.get_pipeline(inspector.file_camera).preprocessor
    monkeypatch.setattr(preprocessor, "fuse_shot_linear", Mock(wraps=preprocessor.fuse_shot_linear))
    outcome = evaluate_sample(inspector, write_sample(tmp_path / "bad.png", True, True), ["pit"])
    assert preprocessor.fuse_shot_linear.call_count == 1
    assert len(outcome.result.findings) == len(outcome.label_findings) == len(outcome.all_boxes.detections) == 1


def test_metrics_count_detected_missed_and_false_defects(inspector, tmp_path):
    # (is_labelled, is_marked): two true positives, an escape, a false reject and three clean parts.
    cases = [(True, True)] * 2 + [(True, False), (False, True)] + [(False, False)] * 3
    samples = [write_sample(tmp_path / f"{index}.png", *case) for index, case in enumerate(cases)]
    evaluation = Evaluation(["pit"], [evaluate_sample(inspector, sample, ["pit"]) for sample in samples])
    assert evaluation.error_rates["part"] == evaluation.error_rates["image"] == (Rate(1, 3), Rate(1, 4))
    assert evaluation.confusion_matrix.tolist() == [[2, 1], [1, 0]]
    by_size = evaluation.to_json()["by_size"]
    assert by_size["0 to 16 px"] == {"labels": 3, "precision": 2 / 3, "recall": 2 / 3}
    assert by_size["96 px and up"] == {"labels": 0, "precision": None, "recall": None}
