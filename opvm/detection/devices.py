"""Where a model runs, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from opvm.errors import OpvmError


def find_device(name: str | None) -> torch.device:
    """`cpu`, `cuda`, `cuda:1` or just `1`. By default the first CUDA device, if there is one."""
    usable = ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
    usable += ["mps"] * torch.backends.mps.is_available()
    wanted = (name or "auto").lower()
    if wanted == "auto":
        wanted = "cuda" if "cuda:0" in usable else "cpu"
    wanted = "cuda:0" if wanted == "cuda" else f"cuda:{wanted}" if wanted.isdigit() else wanted
    if wanted not in usable:
        raise OpvmError(f"There is no device {name!r} here. Use one of: {', '.join(usable)}.")
    return torch.device(wanted)


def compute_type(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[precision]
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        raise OpvmError("The device ran out of memory. Use a smaller --batch or --imgsz, in a new run.") from error
