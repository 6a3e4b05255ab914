"""A transformer that predicts the next byte of a text, with tied weights, accumulation and epochs of fixed
length.

The lines that are marked `new` or `was` are all that differs from the plain script.
"""

import argparse
from pathlib import Path

import shardtrain  # new
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CONTEXT, WIDTH, ACCUMULATE = 32, 64, 2


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.position = nn.Embedding(256, WIDTH), nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.1, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, 256)
        self.embedding.weight = self.head.weight

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        """Returns the loss of predicting each byte from those before it."""
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, text.device)
        hidden = self.layers(self.embedding(text[:, :-1].long()) + self.position, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), text[:, 1:].flatten().long())


parser = argparse.ArgumentParser()
parser.add_argument("text", type=Path)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--steps", type=int, default=200, help="the batches in an epoch")
args = parser.parse_args()
run = shardtrain.Run(accumulate=ACCUMULATE, steps_per_epoch=args.steps)  # new
pieces = torch.frombuffer(bytearray(args.text.read_bytes()), dtype=torch.uint8).unfold(
    0, CONTEXT + 1, CONTEXT
)
held_out = min(len(pieces) // 10, 2000)
train_loader = DataLoader(TensorDataset(pieces[:-held_out]), 8, shuffle=True)
valid_loader = DataLoader(TensorDataset(pieces[-held_out:]), 64)
train_batches, valid_batches = run.shard(train_loader, valid_loader)  # was: train_loader, valid_loader
model = Transformer().to(run.device)  # was: Transformer()
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(
    optimizer, args.epochs * len(train_batches) // ACCUMULATE
)
run.track(model=model, optimizer=optimizer, scheduler=scheduler)  # new

for _ in run.epochs(args.epochs):  # was: range(args.epochs):
    model.train()
    for (text,) in train_batches:
        loss = model(text)
        (loss / ACCUMULATE).backward()
        if (run.step + 1) % ACCUMULATE == 0:  # was: the same with a counter of batches
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
        run.record(loss=loss)  # new
    model.eval()
    with torch.no_grad():
        for (text,) in valid_batches:
            loss = model(text)
            run.record(loss=loss)  # new
