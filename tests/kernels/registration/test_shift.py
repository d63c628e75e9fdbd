import numpy as np
import pytest

from unglint.kernels.registration.shift import undo_shift


@pytest.mark.parametrize("seed", range(24))
def test_each_mosaic_site_is_interpolated_exactly_on_a_quadratic(seed):
    """Keys's kernel is exact on a quadratic, whereas linear interpolation is not."""
    rng = np.random.default_rng(seed)
    dtype = [np.uint16, np.float32][seed % 2]
    cell = [1, 2, 4][seed % 3]
    shift = rng.integers(-5, 5, 2) + rng.uniform(0.2, 0.8, 2)
    size = rng.integers(40, 70, 2)
    channel_shape = (3,) if seed % 4 == 0 else ()
    gains = rng.uniform(0.5, 1, (cell, cell, *channel_shape))

    def render_quadratic(offset_y, offset_x):
        y, x = np.indices(size)
        return (gains[y % cell, x % cell].T * (11 * (y + offset_y - 25) ** 2 + 13 * (x + offset_x - 30) ** 2).T).T + 100

    frame = np.round(render_quadratic(0, 0), 0 if dtype == np.uint16 else 9).astype(dtype)
    actual = undo_shift(frame, shift, 65000, cell)
    interior = np.s_[14:-14, 14:-14]
    np.testing.assert_allclose(
        actual[interior], render_quadratic(*shift)[interior], atol=1.3 if dtype == np.uint16 else 0.02
    )


@pytest.mark.parametrize("shape", [(2, 2), (7, 9), (600, 701)])
def test_border_replication_preserves_the_mosaic_pattern(shape):
    frame = np.tile(np.uint8([[10, 70], [130, 200]]), shape)[: shape[0], : shape[1]]
    np.testing.assert_array_equal(undo_shift(frame, np.array([-11.5, 9.3]), 252, 2), frame)


@pytest.mark.parametrize("saturated", [np.uint8(255), np.float32(252), np.float32("nan"), np.float32("inf")])
def test_clipping_propagates_to_every_dependent_pixel(saturated):
    frame = np.full((12, 12), 50, saturated.dtype)
    frame[6, 6] = saturated
    expected = np.full((12, 12), 50.0)
    expected[4, 4:8] = 252
    np.testing.assert_allclose(undo_shift(frame, np.array([2, 0.5]), 252, 1), expected, rtol=1e-6)


def test_step_edge_keeps_its_position_without_integer_overflow():
    frame = np.where(np.arange(12) < 6, 0, 250).astype(np.uint8) * np.ones((3, 1), np.uint8)
    assert undo_shift(frame, np.array([0, 0.5]), 252, 1)[1].tolist() == [0] * 5 + [125, 252] + [250] * 5
