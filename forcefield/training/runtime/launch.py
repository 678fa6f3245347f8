"""This process's place among those that `torchrun` has started."""

import os

from forcefield.errors import InputError


def rank_and_size() -> tuple[int, int]:
    """(0, 1) for a process on its own."""
    rank, size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if rank is None or size is None:
        return 0, 1
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        remedy = "Unset them, or use torchrun."
        raise InputError(f"The environment has RANK={rank} and WORLD_SIZE={size}. {remedy}")
    return int(rank), int(size)


def local_rank() -> int | None:
    """Its number among the processes of this machine, if there are several ranks."""
    number = os.environ.get("LOCAL_RANK", "")
    return int(number) if rank_and_size()[1] > 1 and number.isdecimal() else None
