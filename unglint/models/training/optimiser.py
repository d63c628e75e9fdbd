"""Muon for the layers that mix channels, and AdamW for the rest. On a short budget this learns more per step."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_ADAMW_LEARNING_RATE = 4e-3
_MUON_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.05
_PRETRAINED_RATE_FACTOR = 0.5
_WARM_UP_FRACTION = 0.03


def _orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of (count, rows, columns) matrices towards 1 by Newton-Schulz (Jordan et al., 2024)."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x


class Muon(torch.optim.Optimizer):
    """Muon for convolutions. PyTorch's accepts none, and computes in bfloat16, which most CPUs emulate slowly."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": _MUON_LEARNING_RATE})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update each weight that has a gradient. Weights of equal shape are orthogonalised as one batch."""
        for group in self.param_groups:
            updates_by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight)).lerp_(weight.grad, 0.1)
                updates_by_shape[weight.shape].append((weight, weight.grad.lerp(momentum, 0.9).flatten(1)))
            for pairs in updates_by_shape.values():
                updates = _orthogonalise_matrices(torch.stack([update for _, update in pairs]))
                # Scaled to the size of an AdamW step, so that both take comparable learning rates.
                step_size = group["lr"] * 0.2 * math.sqrt(max(updates.shape[1:]))
                for (weight, _), update in zip(pairs, updates, strict=True):
                    weight.mul_(1 - group["lr"] * _WEIGHT_DECAY).sub_(update.reshape(weight.shape), alpha=step_size)


def create_optimisers(network: nn.Module, pretrained: bool) -> list[torch.optim.Optimizer]:
    """Return Muon, if any layer suits it, and AdamW. Each parameter group's "peak" is its maximum learning rate."""
    weights_by_group: dict[tuple[bool, bool, float], list[Tensor]] = defaultdict(list)
    for name, weight in network.named_parameters():
        is_pretrained = pretrained and name.startswith(("body.stem", "body.backbone"))
        uses_decay = weight.ndim > 1
        uses_muon = uses_decay and min(weight.shape[:2]) >= 16
        weights_by_group[uses_muon, uses_decay, _PRETRAINED_RATE_FACTOR if is_pretrained else 1.0].append(weight)
    muon_groups = []
    adamw_groups = []
    for (uses_muon, uses_decay, rate_factor), weights in weights_by_group.items():
        if uses_muon:
            muon_groups.append({"params": weights, "peak": rate_factor * _MUON_LEARNING_RATE})
        else:
            decay = _WEIGHT_DECAY if uses_decay else 0.0
            adamw_groups.append({"params": weights, "peak": rate_factor * _ADAMW_LEARNING_RATE, "weight_decay": decay})
    adamw = torch.optim.AdamW(adamw_groups, betas=(0.9, 0.99), fused=True)
    return [Muon(muon_groups), adamw] if muon_groups else [adamw]


def set_learning_rates(optimisers: Iterable[torch.optim.Optimizer], progress: float) -> None:
    """Set the learning rates for `progress` (0 to 1): a short warm-up, a plateau, and a linear decay to 2%."""
    factor = min(0.05 + progress / _WARM_UP_FRACTION, 1.0, 0.02 + 1.25 * (1 - progress))
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * factor
