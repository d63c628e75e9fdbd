import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unglint.inference.boxes import suppress_non_maxima
from unglint.inference.detections import Detections, concatenate_detections
from unglint.inference.tiling import compute_tile_windows, merge_scales, merge_tiles


def create_detections(*rows):
    """Create detections from rows of left, top, right, bottom, score and class ID."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64))


@pytest.mark.parametrize("iou_threshold", [0.3, 0.45, 0.5, 0.7])
def test_suppression_matches_torchvision(iou_threshold):
    torch = pytest.importorskip("torch")
    batched_nms = pytest.importorskip("torchvision.ops").batched_nms
    rng = np.random.default_rng(1)
    corners = rng.uniform(0, 300, (3000, 2))
    sizes = np.exp(rng.uniform(1, 5, (3000, 2)))
    rows = np.column_stack([corners, corners + sizes, rng.random(3000), rng.integers(0, 3, 3000)]).astype("f4")
    tensor = torch.from_numpy(rows)
    expected = rows[batched_nms(tensor[:, :4], tensor[:, 4], tensor[:, 5].long(), iou_threshold).numpy()]
    np.testing.assert_allclose(suppress_non_maxima(create_detections(*rows), iou_threshold).to_rows(), expected, 1e-5)


def test_box_voting_weights_near_duplicates_by_squared_score():
    detections = create_detections([0, 0, 100, 100, 0.8, 0], [5, 0, 105, 100, 0.4, 0])
    np.testing.assert_allclose(
        suppress_non_maxima(detections, box_voting=True).to_rows(), [[1, 0, 101, 100, 0.8, 0]], rtol=1e-6
    )


@given(st.integers(1, 6000), st.integers(1, 6000), st.integers(400, 2560))
def test_tiles_cover_the_image_and_overlap(height, width, tile_size_px):
    windows = np.array(compute_tile_windows(height, width, tile_size_px, 96))
    for axis, length in ((0, width), (1, height)):
        spans = np.unique(windows[:, axis::2], axis=0)
        assert (spans[0, 0], spans[-1, 1]) == (0, length)
        assert (spans[:, 1] - spans[:, 0] <= tile_size_px).all()
        assert (spans[:-1, 1] - spans[1:, 0] >= 95).all()


def detect_crack(window, start, end):
    """Return a perfect detection of the segment in `window` of a straight crack that is 6 px wide."""
    points = np.linspace(start, end, 4000)
    points = points[((points >= window[:2]) & (points <= window[2:])).all(axis=1)]
    if not len(points):
        return create_detections()
    box = np.clip([*(points.min(0) - 3), *(points.max(0) + 3)], window[:2] * 2, window[2:] * 2)
    return create_detections([*box, 0.9, 0])


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ((100, 300), (1900, 300)),
        ((500, 50), (1500, 850)),
        ((100, 100), (1900, 1900)),
        ((1900, 300), (100, 1500)),
        ((950, 100), (1050, 1900)),
        ((1080, 500), (1200, 520)),
        ((990, 990), (1010, 1010)),
    ],
)
def test_crack_across_tile_borders_is_a_single_defect(start, end):
    windows = compute_tile_windows(2000, 2000, 1100, 192)
    merged = merge_tiles([detect_crack(window, start, end) for window in windows], windows)
    np.testing.assert_allclose(merged.to_rows(), detect_crack((0, 0, 2000, 2000), start, end).to_rows(), atol=1)


def test_pit_inside_a_box_that_crosses_tiles_is_retained():
    windows = compute_tile_windows(1000, 2000, 1100, 192)
    pit = [995, 395, 1005, 405, 0.8, 0]
    tile_detections = [
        concatenate_detections([detect_crack(window, (500, 50), (1500, 850)), create_detections(pit)])
        for window in windows
    ]
    merged = merge_tiles(tile_detections, windows)
    np.testing.assert_allclose(merged.to_rows(), [[497, 47, 1503, 853, 0.9, 0], pit], atol=1)


def test_scales_merge_duplicates_but_retain_a_pit_inside_a_larger_box_and_its_neighbour():
    large = [100, 100, 400, 300, 0.9, 0]
    pit = [200, 200, 210, 210, 0.8, 0]
    neighbour = [214, 200, 224, 210, 0.7, 0]
    other_class = [100, 100, 400, 300, 0.5, 1]
    # The second duplicate overlaps too little for NMS alone.
    duplicates = create_detections([110, 90, 420, 310, 0.6, 0], [202, 202, 213, 212, 0.4, 0])
    merged = merge_scales([duplicates, create_detections(other_class, neighbour, pit, large)])
    np.testing.assert_allclose(merged.to_rows(), [large, pit, neighbour, other_class], rtol=1e-6)


def test_merging_empty_detections_gives_an_empty_result():
    windows = compute_tile_windows(2000, 2000, 1100, 192)
    assert len(merge_scales([create_detections()])) == len(merge_tiles([create_detections()] * 4, windows)) == 0
