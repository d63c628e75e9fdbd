"""The training loop. Its schedule follows the clock, so that any machine finishes on time with a converged model."""

import copy
import ctypes
import math
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, distributed, nn

from unglint.core.arrays import Array
from unglint.core.errors import Fault
from unglint.models.checkpoint import Checkpoint
from unglint.models.networks.network import Network, Targets
from unglint.models.training.augmentation import CropOrigin, CropSampler
from unglint.models.training.mixed_precision import configure_mixed_precision
from unglint.models.training.optimiser import create_optimisers, set_learning_rates

_CHECKPOINT_INTERVAL_S = 30
_PIXELS_PER_BATCH = 16 * 224 * 224
# The progress at which the stem is frozen, with and without pretraining. Steps then take 40% less time.
_STEM_FREEZE_PROGRESS = {True: 0.05, False: 0.4}
_FALSE_POSITIVE_MIN_SCORE = 0.1
_DEFECT_MARGIN_PX = 16
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


@dataclass(frozen=True)
class TrainingProcess:
    """This process's rank and device among the `count` processes that torchrun started."""

    rank: int
    count: int
    device: torch.device

    def broadcast_checkpoint(self, checkpoint: Checkpoint | None) -> Checkpoint | None:
        """Return the `checkpoint` of rank 0, which may be on another machine and is the only rank that saves."""
        objects = [checkpoint]
        if self.count > 1:
            distributed.broadcast_object_list(objects, 0)
        return objects[0]

    def broadcast_progress(self, progress: float) -> float:
        """Return the `progress` of rank 0, so that all ranks follow one schedule."""
        if self.count == 1:
            return progress
        tensor = torch.tensor(progress, dtype=torch.float64, device=self.device)
        distributed.broadcast(tensor, 0)
        return float(tensor)


@contextmanager
def join_process_group() -> Iterator[TrainingProcess]:
    """Select this process's device, and join torchrun's process group if there is one."""
    has_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if has_gpu else torch.device("cpu")
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield TrainingProcess(0, 1, device)
        return
    if has_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if has_gpu else "gloo", device_id=device if has_gpu else None)
    try:
        yield TrainingProcess(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()


def _retain_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, after which page faults take a tenth of a step."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)


def _average_gradients(network: nn.Module, worker_count: int) -> None:
    """All-reduce the gradients explicitly, because DistributedDataParallel cannot handle a stem frozen in mid-run."""
    gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
    flat = torch.cat([gradient.reshape(-1) for gradient in gradients]) / worker_count
    distributed.all_reduce(flat)
    for gradient, chunk in zip(gradients, flat.split([gradient.numel() for gradient in gradients]), strict=True):
        gradient.copy_(chunk.view(gradient.shape))


def _find_false_positives(
    decoded: Tensor, centres: Tensor, targets: Targets, origins: list[CropOrigin | None]
) -> list[tuple[CropOrigin, Array]]:
    """Return each crop's highest-scoring cell away from its labels, if that scores enough: (origin, (x, y))."""
    boxes = targets.boxes[:, :, None]
    near_box = (centres >= boxes[..., :2] - _DEFECT_MARGIN_PX) & (centres <= boxes[..., 2:] + _DEFECT_MARGIN_PX)
    on_defect = (near_box.all(-1) & (targets.class_ids >= 0)[..., None]).any(1)
    scores, cell_indices = (decoded[:, 4:].amax(1).sigmoid() * ~on_defect).max(1)
    candidates = zip(origins, scores.tolist(), centres[cell_indices].cpu().numpy(), strict=True)
    return [(origin, point) for origin, score, point in candidates if origin and score > _FALSE_POSITIVE_MIN_SCORE]


def _list_float_state(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def fit_network(
    network: Network,
    cropper: CropSampler,
    initial_checkpoint: Checkpoint,
    checkpoint_path: Path,
    worker: TrainingProcess,
    *,
    pretrained: bool,
    duration_s: float,
    total_steps: int | None,
    report_progress: Callable[[float, str], None],
) -> Checkpoint:
    """Continue training from `initial_checkpoint` up to `total_steps`, or if that is None up to `duration_s` in all.

    Rank 0 saves to `checkpoint_path` periodically and at the end, and returns the last checkpoint. Other ranks return
    `initial_checkpoint`.

    Raises:
        Fault: If the loss is not finite.
    """
    _retain_freed_memory()
    device = worker.device
    crop_shape = cropper.crop_size_px, cropper.crop_size_px
    batch_size = min(16, max(4, round(_PIXELS_PER_BATCH / cropper.crop_size_px**2))) * (
        1 if device.type == "cpu" else 4
    )
    progress = initial_checkpoint.progress
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    averaged_network = copy.deepcopy(network)
    optimisers = create_optimisers(network, pretrained)
    if initial_checkpoint.weights:
        network.load_state_dict(initial_checkpoint.weights)
        averaged_network.load_state_dict(initial_checkpoint.averaged_weights)
        for optimiser, optimiser_state in zip(optimisers, initial_checkpoint.optimisers, strict=True):
            optimiser.load_state_dict(optimiser_state)
    current_state = _list_float_state(network)
    averaged_state = _list_float_state(averaged_network)
    centres = network.head.compute_cell_centres(crop_shape, device)
    autocast = configure_mixed_precision(network, device)
    step = initial_checkpoint.steps
    last_save_time = time.monotonic()
    start_time = last_save_time - initial_checkpoint.seconds
    checkpoint = initial_checkpoint
    while progress < 1:
        if progress >= _STEM_FREEZE_PROGRESS[pretrained] and step >= 50 and network.body.stem.training:
            network.body.stem.requires_grad_(False).eval()
        images, targets, origins = cropper.sample_batch(batch_size, progress)
        targets = Targets(targets.boxes.to(device), targets.class_ids.to(device))
        with autocast():
            outputs = [level.float() for level in network(images.to(device))]
        loss = network.head.compute_loss(outputs, targets, crop_shape)
        loss_value = loss.item()
        if not math.isfinite(loss_value):
            raise Fault(f"Training diverged at step {step}: the loss is {loss_value}. Try another --seed.")
        network.zero_grad()
        loss.backward()
        if worker.count > 1:
            _average_gradients(network, worker.count)
        nn.utils.clip_grad_norm_(network.parameters(), 10.0, foreach=True)
        set_learning_rates(optimisers, progress)
        with autocast():
            for optimiser in optimisers:
                optimiser.step()
        step += 1
        with torch.no_grad():
            # A moving average over about the last tenth of the steps so far.
            torch._foreach_lerp_(averaged_state, current_state, min(1.0, 12 / step))
            for origin, point in _find_false_positives(network.head.decode_outputs(outputs), centres, targets, origins):
                cropper.record_false_positive(origin, point)
        now = time.monotonic()
        elapsed_s = now - start_time
        progress = min(1.0, worker.broadcast_progress(step / total_steps if total_steps else elapsed_s / duration_s))
        report_progress(progress, f"step {step}, loss {loss_value:.2f}")
        if worker.rank == 0 and (progress >= 1 or now - last_save_time > _CHECKPOINT_INTERVAL_S):
            checkpoint = initial_checkpoint.model_copy(
                update={
                    "steps": step,
                    "seconds": elapsed_s,
                    "progress": progress,
                    "weights": network.state_dict(),
                    "averaged_weights": averaged_network.state_dict(),
                    "optimisers": [optimiser.state_dict() for optimiser in optimisers],
                }
            )
            checkpoint.write_file(checkpoint_path)
            last_save_time = now
    return checkpoint
