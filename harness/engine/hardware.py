"""Choices that depend on the machine."""

import ctypes
import gc
import os
import platform
from importlib.metadata import version

# A container may allow far less than the host has free, and larger batches gain little on a CPU.
_MOST_CPU_BATCH_BYTES = 4 * 2**30
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def torch_is_cpu_only() -> bool:
    """Without importing it, which a fully cached run is spared."""
    return version("torch").endswith("+cpu")


def default_device() -> str:
    """CUDA if there is a GPU, else the CPU."""
    if torch_is_cpu_only():
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def default_dtype(device: str) -> str:
    """Half precision on a GPU and float32 on any CPU.

    Without bf16 instructions a CPU is ten times slower in bf16. With them it is faster, but the rounding
    is coarse enough for outputs to change with the batch, and from one CI runner to the next.
    """
    if device == "cpu":
        return "float32"
    import torch

    # With no GPU in this process, the GPUs are a cluster's.
    old = torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False)
    return "float16" if old else "bfloat16"


def batch_memory(device: str) -> int:
    """The bytes that a batch may spend on its keys and values. Other processes may want theirs too."""
    if device.startswith("cuda"):
        import torch

        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(torch.device(device).index)[0] * 2 // 3
    import psutil

    share = max(3, 2 * int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    return min(int(psutil.virtual_memory().available) // share, _MOST_CPU_BATCH_BYTES)


def keep_freed_memory() -> None:
    """Stop glibc from handing each layer's activations back to the system and faulting them in again.

    In a virtual machine those faults took over a quarter of the time of decoding.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        set_option(_M_TRIM_THRESHOLD, 256 * 2**20)


def return_freed_memory() -> None:
    """Give back what earlier models held. They linger in reference cycles, and then in glibc's heap."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def most_rows(device: str) -> int:
    """The batch size past which more rows add little speed."""
    return 128 if device == "cpu" else 512
