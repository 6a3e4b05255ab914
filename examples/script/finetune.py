"""Trains a new head, which tells footwear from other clothes, on the frozen backbone that resnet.py has
trained.

The lines that are marked `new` or `was` are all that differs from the plain script.
"""

import shardtrain  # new
import torch
from resnet import Fashion, make_model, options
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader

parser = options()
parser.add_argument("backbone", help="the model.safetensors of resnet.py")
args = parser.parse_args()
run = shardtrain.Run(work_dir="work/finetune", monitor="accuracy")  # new
train_loader = DataLoader(Fashion(args.data, "train", args.limit), 64, shuffle=True)
valid_loader = DataLoader(Fashion(args.data, "t10k", args.limit), 256)
train_batches, valid_batches = run.shard(train_loader, valid_loader)  # was: train_loader, valid_loader

model = make_model()
model.load_state_dict(load_file(args.backbone))
model.requires_grad_(False).eval()
model[-1] = nn.Linear(32 * 7 * 7, 1)
model.to(run.device)  # new
optimizer = torch.optim.AdamW(model[-1].parameters(), 3e-3)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
run.track(model=model, optimizer=optimizer, scheduler=scheduler)  # new


def score(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    scores, is_footwear = model(x).squeeze(1), (y == 5) | (y == 7) | (y == 9)
    loss = nn.functional.binary_cross_entropy_with_logits(scores, is_footwear.float())
    run.record(loss=loss, accuracy=(scores > 0) == is_footwear)  # new
    return loss


for _ in run.epochs(args.epochs):  # was: range(args.epochs):
    for x, y in train_batches:
        optimizer.zero_grad()
        torch.autograd.backward(score(x, y))
        optimizer.step()
    with torch.no_grad():
        for x, y in valid_batches:
            score(x, y)
    scheduler.step()
