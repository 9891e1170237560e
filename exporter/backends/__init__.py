"""The ways to read GPUs. Vendor words and units stop here.

Backends run only inside a worker process, so this module names them without importing them.
"""

from __future__ import annotations

from typing import NamedTuple


class Spec(NamedTuple):
    vendor: str
    factory: str
    """`module:class`, within this package."""
    runs_tool: bool = False

    @property
    def interval(self) -> float:
        return 5.0 if self.runs_tool else 1.0

    @property
    def timeout(self) -> float:
        return 10.0 if self.runs_tool else 3.0


BACKENDS = {
    "nvml": Spec("nvidia", "nvml.backend:Nvml"),
    "nvidia-smi": Spec("nvidia", "nvidia_smi.backend:NvidiaSmi", runs_tool=True),
    "amdgpu": Spec("amd", "amd.amdgpu:Amdgpu"),
    "rocm-smi": Spec("amd", "amd.rocm_smi:RocmSmi", runs_tool=True),
    "simulated": Spec("simulated", "simulated:Simulated"),
}


def chains(setting: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """Group the `backend` setting by vendor. One backend of each group runs at a time."""
    names = [name for name in BACKENDS if name != "simulated"] if "auto" in setting else setting
    vendors = dict.fromkeys(BACKENDS[name].vendor for name in names)
    return {v: tuple(name for name in names if BACKENDS[name].vendor == v) for v in vendors}
