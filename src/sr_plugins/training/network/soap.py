"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., 2024).

Each tensor is a stack of parameters of one shape, since a loop over hundreds of small tensors would
spend its time in Python. A step works in place and never synchronizes, so CUDA can capture it.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_MOMENTUM_DECAY, _VARIANCE_DECAY = 0.95, 0.99


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """LAPACK's threads spin at a barrier for each column: for minutes, if a core is occupied."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


class Soap(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for stack in group["params"]:
                if stack.grad is not None:
                    gradient = stack.grad.reshape(*stack.shape[:2], -1)
                    direction = _compute_direction(self.state[stack], gradient).view_as(stack)
                    stack.sub_(direction.add_(stack, alpha=group["weight_decay"]).mul_(group["lr"]))

    @torch.no_grad()
    @_use_one_thread()
    def update_bases(self) -> None:
        """Take one power iteration, with the largest eigenvalue first."""
        for state in self.state.values():
            for side, axis in ("left", 1), ("right", 2):
                product = _regularize(state[f"{side}_gram"]) @ state[side]
                order = (state[side] * product).sum(1).argsort(descending=True)
                state[side].copy_(torch.linalg.qr(product.take_along_dim(order[:, None], 2))[0])
                variance = state["variance"]
                variance.copy_(variance.take_along_dim(order.unsqueeze(3 - axis), axis))


def _compute_direction(state: dict[str, Tensor], gradient: Tensor) -> Tensor:
    if not state:
        state.update(step=gradient.new_zeros(()), momentum=gradient * 0, variance=gradient * 0)
        for side, rows in ("left", gradient), ("right", gradient.mT):
            state[f"{side}_gram"] = gram = rows @ rows.mT
            with _use_one_thread():
                eigenvectors = torch.linalg.eigh(_regularize(gram).cpu().double())[1]
            state[side] = eigenvectors.flip(-1).float().contiguous().to(gram.device)
    step = state["step"].add_(1)
    dtype = torch.bfloat16 if _has_bfloat16(gradient.device) else torch.float32
    left, right, narrowed = state["left"].to(dtype), state["right"].to(dtype), gradient.to(dtype)
    momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM_DECAY)
    variance = state["variance"].lerp_(
        (left.mT @ narrowed @ right).float() ** 2, 1 - _VARIANCE_DECAY
    )
    deviation = (variance / (1 - _VARIANCE_DECAY**step)).sqrt_().add_(1e-10)
    rotated = left.mT @ momentum.to(dtype) @ right / deviation
    for side, rows in ("left", narrowed), ("right", narrowed.mT):
        state[f"{side}_gram"].mul_(_VARIANCE_DECAY).add_(rows @ rows.mT)
    direction: Tensor = (left @ rotated.to(dtype) @ right.mT).float()
    return direction.div_(1 - _MOMENTUM_DECAY**step)


def _has_bfloat16(device: torch.device) -> bool:
    """Whether it is native, since emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _regularize(gram: Tensor) -> Tensor:
    """Give it unit trace and full rank, so that dead units do not upset the factorizations."""
    trace = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
    return gram / (trace + 1e-30) + 1e-8 * torch.eye(gram.shape[1], device=gram.device)
