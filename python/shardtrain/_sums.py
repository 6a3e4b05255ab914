"""The sums behind run.record()."""

import math

import torch

COUNT = "/samples"


class Sums:
    """Adds values in their order and in double precision, so that a hand-over changes no bit."""

    def __init__(self, earlier: dict[str, float]) -> None:
        self._totals = {"loss": 0.0, "loss" + COUNT: 0.0} | earlier
        self._waiting: list[tuple[str, torch.Tensor | float, int]] = []

    def add(self, name: str, value: torch.Tensor | float, samples: int) -> None:
        if isinstance(value, torch.Tensor):
            value = value.detach() if value.numel() == 1 else value.detach().double().mean()
            # Reading a value on a GPU would wait for the batch.
            value = value.item() if value.is_cpu else value.clone()
        self._waiting.append((name, value, samples))
        if len(self._waiting) >= 4096:
            self.totals()

    def totals(self) -> dict[str, float | None]:
        """Returns each sum and its count. A metric skips values that are not finite, but the loss does
        not."""
        for name, value, samples in self._waiting:
            number = float(value)
            weight = samples if name == "loss" or math.isfinite(number) else 0
            self._totals[name] = self._totals.get(name, 0.0) + (number * weight if weight else 0.0)
            self._totals[name + COUNT] = self._totals.get(name + COUNT, 0.0) + weight
        self._waiting.clear()
        return {name: total if math.isfinite(total) else None for name, total in self._totals.items()}
