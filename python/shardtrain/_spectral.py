"""Spectral norm's singular vectors, which neither a mean nor one shard's values keep valid."""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.parametrize import ParametrizationList
from torch.nn.utils.spectral_norm import SpectralNorm


def spectral_norms(model: nn.Module) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
    """Yields the matrix and the vectors u and v of each spectral norm, in either of PyTorch's two forms."""
    for module in model.modules():
        for hook in module._forward_pre_hooks.values():
            if isinstance(hook, SpectralNorm):
                weight, u, v = (getattr(module, f"{hook.name}_{part}") for part in ("orig", "u", "v"))
                yield hook.reshape_weight_to_matrix(weight), u, v
        if isinstance(module, ParametrizationList):
            for step in module:
                if isinstance(step, _SpectralNorm) and hasattr(step, "_u"):
                    yield step._reshape_weight_to_matrix(module.get_parameter("original")), step._u, step._v


@torch.no_grad()
def refresh_spectral_norms(model: nn.Module) -> None:
    """Fits the vectors to merged weights, by power iteration."""
    for matrix, u, v in spectral_norms(model):
        for _ in range(50):
            nn.functional.normalize(matrix.mH @ u, dim=0, out=v)
            nn.functional.normalize(matrix @ v, dim=0, out=u)
