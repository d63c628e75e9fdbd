import numpy as np

from unglint.kernels.backend import CpuBackend
from unglint.kernels.plan import plan_fusion


def test_cpu_backend_reuses_the_buffers_of_its_four_most_recent_shapes():
    backend = CpuBackend()

    def fuse_at_width(width):
        plan = plan_fusion(4, (2, width), np.uint8, angles_deg=[0, 45, 90, 135])
        return backend.fuse_frames(plan, list(np.zeros((4, 2, width), np.uint8)))

    results = {width: fuse_at_width(width) for width in (1, 2, 3, 4)}
    assert fuse_at_width(1) is results[1]
    fuse_at_width(5)
    assert fuse_at_width(1) is results[1]
    assert fuse_at_width(2) is not results[2]
    backend.close()
    assert fuse_at_width(1) is not results[1]
