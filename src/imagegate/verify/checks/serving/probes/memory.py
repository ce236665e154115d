"""How much memory is free on the machine and on the GPUs that this container sees."""

import ctypes
import re
from typing import Any


def run(request: dict[str, Any]) -> list[int] | None:
    """Returns the free bytes of the machine, and with `gpu`, then of each GPU. None if a GPU does not tell."""
    with open("/proc/meminfo", encoding="ascii") as file:
        host = [int(kibibytes) << 10 for kibibytes in re.findall(r"MemAvailable: +(\d+)", file.read())]
    if not request["gpu"]:
        return host
    cards = _free_on_gpus()
    return [*host, *cards] if cards else None


def _free_on_gpus() -> list[int]:
    """NVML takes no memory of the card to answer, as a CUDA context would."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    count, free = ctypes.c_uint(), []
    if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
        return []
    for index in range(count.value):
        # nvmlMemory_t holds the total, the free and the used bytes.
        device, memory = ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
        # It counts cards that the container may not open.
        if not nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)):
            if nvml.nvmlDeviceGetMemoryInfo(device, memory):
                return []
            free.append(memory[1])
    return free
