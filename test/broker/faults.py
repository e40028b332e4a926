"""Makes a running broker's allocations, socket writes and disk fail, through faults.c."""

import ctypes
import mmap
import os

from broker.harness import Broker
from broker.harness.broker import BUILD


class Faults(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int)
        for name in (
            "seed",
            "fail_allocation_one_in",
            "short_write_one_in",
            "write_errno",
            "read_errno",
            "disk_hangs",
            "failed_allocations",
            "short_writes",
            "hung_calls",
        )
    ]


def attach_faults(broker: Broker, seed: int = 0) -> Faults:
    """Call before the broker starts. What is set on the result takes effect at once."""
    path = broker.folder / "faults"
    path.write_bytes(bytes(mmap.PAGESIZE))
    with path.open("r+b") as file:
        faults = Faults.from_buffer(mmap.mmap(file.fileno(), 0))
    faults.seed = seed
    broker.env |= {
        "LD_PRELOAD": str(BUILD / "test/broker/faults.so"),
        "LANES_FAULTS": str(path),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }
    return faults
