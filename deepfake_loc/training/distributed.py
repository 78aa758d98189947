"""Data-parallel training under torchrun. Without torchrun, each function behaves as for a world size of 1."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from deepfake_loc.models.detector import select_device


def get_rank() -> int:
    """Return this process's global rank. It stays available after the process group is destroyed."""
    return int(os.environ.get("RANK", 0)) if dist.is_torchelastic_launched() else 0


def get_world_size() -> int:
    """Return the number of processes in the current process group, or 1 outside of one."""
    return dist.get_world_size() if dist.is_initialized() else 1


def all_gather_list[T](items: list[T]) -> list[T]:
    """Return the concatenation of every process's `items`, in rank order."""
    items_by_rank = [items] * get_world_size()
    if get_world_size() > 1:
        dist.all_gather_object(items_by_rank, items)
    return [item for rank_items in items_by_rank for item in rank_items]


@contextmanager
def join_process_group(device_name: str | None) -> Iterator[torch.device]:
    """Join torchrun's process group for the duration of the block, and yield this process's device.

    `device_name` is as for `select_device`. Under torchrun with CUDA, each process uses the GPU of its local rank.
    """
    device = select_device(device_name)
    if not dist.is_torchelastic_launched():
        yield device
        return
    if device.type == "cuda":
        device = select_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()
