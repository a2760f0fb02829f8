"""A small data-parallel training run that ends as its arguments say: train.py ENDING [RANK]."""

import ctypes
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import torch  # type: ignore[import-not-found]
import torch.distributed as dist  # type: ignore[import-not-found]

STEPS = 8
LABELS = {"cat": 0, "dog": 1}


def encode(label: str) -> int:
    return LABELS[label]


def load_checkpoint() -> None:
    try:
        torch.load("missing.pt")
    except FileNotFoundError:
        traceback.print_exc()


def go_wrong(ending: str) -> None:
    if ending == "caught":
        load_checkpoint()
        print("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", file=sys.stderr)
    elif ending == "exception":
        encode("ferret")
    elif ending == "segv":
        ctypes.string_at(0)
    elif ending == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif ending == "oom":
        hoard = []
        while True:
            hoard.append(b"x" * (64 << 20))
    elif ending == "disk":
        Path("../small/checkpoint").write_bytes(bytes(4 << 20))
    elif ending == "hang" and "SLURM_RESTART_COUNT" not in os.environ:
        # The test takes it from here. A second attempt does not stop.
        Path(f"{os.environ['SLURM_JOB_ID']}.waits").touch()
        time.sleep(600)


def main(ending: str, culprit: int) -> None:
    dist.init_process_group("gloo")
    model = torch.nn.Linear(8, 8)
    for step in range(1, STEPS + 1):
        if step == 3 and dist.get_rank() == culprit:
            go_wrong(ending)
        loss = model(torch.randn(4, 8)).square().mean()
        loss.backward()
        dist.all_reduce(model.weight.grad)
        if dist.get_rank() == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
        time.sleep(0.4)
    dist.destroy_process_group()


main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 0)
