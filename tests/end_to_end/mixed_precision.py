"""Training in half precision, as PyTorch does it."""

import numpy as np
import torch
from reference import batches_of, make_optimizer, seeded
from torch import nn

TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
FACTOR = 64  # of the loss, which makes the first steps overflow


def perceptron():
    return nn.Sequential(nn.Flatten(), nn.Linear(72, 16), nn.Tanh(), nn.Linear(16, 3))


def mixed(project, precision, **train):
    loss = {"name": "cross_entropy", "factor": FACTOR}
    return project.set(
        data={"shuffle": False},
        model={"layers": ["flatten", {"linear": 16}, "tanh", {"linear": 3}]},
        train={"precision": precision, "loss": loss, **train},
    )


def mixed_loop(project, device="cpu", make_model=perceptron):
    """Returns the model and its last loss scale."""
    train, model = project.config["train"], seeded(make_model).to(device)
    x, y = (torch.tensor(project.train[name], device=device) for name in "xy")
    optimizer = make_optimizer(model, train)
    scaler = torch.amp.GradScaler(device, enabled=train["precision"] == "fp16")
    for batch in train["epochs"] * batches_of(np.arange(len(x)), train["batch_size"]):
        optimizer.zero_grad()
        with torch.autocast(device, TYPES.get(train["precision"]), enabled=train["precision"] in TYPES):
            loss = FACTOR * nn.functional.cross_entropy(model(x[batch]).float(), y[batch])
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), train.get("clip_grad_norm", torch.inf))
        scaler.step(optimizer)
        scaler.update()
    return model.cpu(), scaler.get_scale()


class PartlyExact(nn.Module):
    """Turns autocast off for its middle layer, and on for its last."""

    def __init__(self, device="cpu"):
        super().__init__()
        self.device = device
        self.first, self.middle, self.last = nn.Linear(72, 16), nn.Linear(16, 16), nn.Linear(16, 3)

    def forward(self, x):
        x = self.first(x.flatten(1))
        with torch.autocast(self.device, enabled=False):
            x = self.middle(x.float())
            assert x.dtype == torch.float32
            with torch.autocast(self.device, dtype=torch.bfloat16):
                x = self.last(x)
                assert x.dtype == torch.bfloat16
        return x.float()
