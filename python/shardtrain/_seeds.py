"""Seeds that depend only on a batch's place in the run."""

import random

import numpy as np
import torch


def mix(seed: int, number: int) -> int:
    """Returns 32 bits, the most that NumPy takes, which differ widely for neighbouring arguments."""
    value = (seed + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    return ((value ^ value >> 31) * 0xBF58476D1CE4E5B9 % 2**64) >> 32


def seed_generators(seed: int, on_gpu: bool = False) -> None:
    random.seed(seed)
    np.random.seed(seed)
    # torch.manual_seed visits every kind of device, which takes as long as a small model's step.
    torch.default_generator.manual_seed(seed)
    if on_gpu:
        torch.cuda.manual_seed(seed)


def is_seeded() -> bool:
    """Returns whether the script has seeded PyTorch, whose own first seed is a random number of 64 bits."""
    return torch.initial_seed() < 2**32
