"""Seeds that depend only on a batch's place in the run."""

import random

import numpy as np
import torch

_STATE_AT_IMPORT = random.getstate()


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


def seed_unseeded_generators(seed: int) -> None:
    """Seeds those global generators that the script has not, so that every process splits the data alike."""
    if torch.initial_seed() >= 2**32:  # PyTorch's own first seed is a random number of 64 bits.
        torch.manual_seed(seed)
    if np.random.get_bit_generator().seed_seq is not None:
        np.random.seed(seed)  # This call is what removes the sequence.
    if random.getstate() == _STATE_AT_IMPORT != random.Random(torch.initial_seed()).getstate():
        random.seed(seed)
