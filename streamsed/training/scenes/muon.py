"""Muon (Jordan et al., 2024): momentum whose every direction takes an equally large step.

PyTorch's own takes no convolution kernels, and always works in bfloat16, which many CPUs emulate
and which bends the directions by 1 to 2%.
"""

import math
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ADAM_RMS = 0.2  # of a typical AdamW step, so that one learning rate serves both


class Muon(torch.optim.AdamW):
    """Muon for the groups marked `gated`, which hold gated kernels, and AdamW for the rest."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"] if group.get("gated") else ():
                state = self.state[kernel]
                if not state:  # AdamW wants a step count in every state that it loads
                    state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(kernel))
                state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
                ahead = kernel.grad.lerp(state["momentum"], _MOMENTUM)
                halves = ahead.reshape(2, len(kernel) // 2, -1)  # the filters, and their gates
                size = _ADAM_RMS * math.sqrt(max(halves.shape[1:]))
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(orthogonalised(halves).reshape(kernel.shape), alpha=group["lr"] * size)
                kernel.grad = None
        super().step()


def orthogonalised(matrices: Tensor) -> Tensor:
    """[matrix, row, column], with every singular value brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
