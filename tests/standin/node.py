"""GPUs and their processes, as a test sets them up."""

import shutil
import struct
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import pynvml as nv

from tests.standin.build import library
from tests.standin.state import NODE, State

MIB, GIB = 1 << 20, 1 << 30
HANG, HANG_FOR_EVER, CRASH = 1000, 1001, 1002
"""HANG ends when the fault is cleared. HANG_FOR_EVER keeps a call that has begun."""
ALL_LINKS = 0xFFFFFFFF
UNKNOWN = (1 << 64) - 1
DRIVERS = {470: "470.256.02", 535: "535.54.03", 575: "575.57.08", 595: "595.71.05"}
NEWEST = max(DRIVERS)
_KINDS = {"compute": 0, "graphics": 1, "mps": 2}


def slow(milliseconds):
    return 1003 + milliseconds


def _now():
    return time.monotonic_ns() // 1000


@dataclass
class Mig:
    instance: int
    slices: int
    placement: int = 0
    memory_used: int = 0
    gpm: dict = field(default_factory=dict)
    generation: int = 0

    def uuid(self, gpu):
        return f"MIG-{gpu.slot:08x}-{self.instance:04x}-{self.generation:04x}-8000-00000000a1b2"


@dataclass
class _Process:
    memory: int | None
    kinds: tuple
    utilization: int
    instance: int | None
    encoder: int = 0
    decoder: int = 0


class _Faults:
    def fail(self, fault, function="*"):
        """Make a call return this NVML error, or hang, crash or be slow."""
        self.state.set("has_faults", NODE, 1)
        self.state.set(function, self.slot, fault)
        self._failing.add(function)

    def recover(self):
        while self._failing:
            self.state.set(self._failing.pop(), self.slot, None)


class Gpu(_Faults):
    """An H100 at rest. `set` takes the names that device.c reads; None is not supported."""

    ended_records_kept = 128

    def __init__(self, state, slot, links):
        self.state, self.slot, self._failing = state, slot, set()
        self.uuid = f"GPU-{0xA0000000 + slot:08x}-1111-4222-8333-{slot + 1:012x}"
        self.pci = f"0000:{0x1A + slot:02x}:00.0"
        self.minor = (slot + 3) % 8 + slot // 8 * 8  # never the index
        self.processes, self._live, self._ended = {}, {}, {}
        self._history = {"power_mw": [], "utilization": []}
        self._meter = (_now(), 5_000_000_000, 0)
        self._xids, self._extra_samples, self._batching = [], [], False
        self.set(
            uuid=self.uuid,
            name="NVIDIA H100 80GB HBM3",
            serial=f"16500000000{slot:02d}",
            vbios="96.00.A5.00.01",
            minor=self.minor,
            pci_bus=0x1A + slot,
            utilization=0,
            memory_utilization=0,
            encoder=0,
            decoder=0,
            memory_total=80 * GIB,
            memory_reserved=512 * MIB,
            memory_used=0,
            temperature=35,
            threshold={0: 95, 1: 89},
            power_mw=70_000,
            power_limit_mw=700_000,
            power_max_limit_mw=700_000,
            highest_temperature=87,
            bus_type=2,
            banks_low=0,
            banks_none=0,
            sram_threshold_exceeded=0,
            channel_repair=0,
            tpc_repair=0,
            unrepairable=0,
            clock_mhz={0: 345, 1: 360, 2: 2619, 3: 765},
            max_clock_mhz={0: 1980, 1: 1995, 2: 2700, 3: 1545},
            pstate=0,
            persistence_mode=0,
            accounting_mode=0,
            ecc_mode=1,
            mig_mode=0,
            display_mode=0,
            display_active=0,
            throttle_bits=0,
            supported_throttle_bits=0x1FF,
            pcie_generation=5,
            pcie_max_generation=5,
            pcie_width=16,
            pcie_max_width=16,
            has_gpm=1,
            gpm=dict.fromkeys((1, 2, 3, 5, 10, 11, 12, 13, 20, 21, 60, 61), 0),
        )
        for counter in (3, 4, 5, 6, 74, 76, 94, 142, 143, 144, 145, 173, 179, 180, 197, 198, 230):
            self.set_field(counter, 0)
        # One of these sets counts thermal and brake time, and the other has settings.
        for counter in (251, 252, 253, 269, 270, 271):
            self.set_field(counter, 0)
        self.set_field(nv.NVML_FI_DEV_MEMORY_TEMP, 41, value_type=nv.NVML_VALUE_TYPE_UNSIGNED_INT)
        self.set_field(nv.NVML_FI_DEV_NVLINK_LINK_COUNT, links)
        for link in range(links):
            for counter, value in ((165, 1), (161, 0), (162, 0), (163, 0)):
                self.set_field(counter, value, link)
        for counter in (138, 139) if links else ():
            self.set_field(counter, 0, ALL_LINKS)

    def set(self, mig=0, **values):
        for name, value in values.items():
            for selector, each in value.items() if isinstance(value, dict) else [(0, value)]:
                each = each.encode() if isinstance(each, str) else each
                self.state.set(name, self.slot, each, mig, selector)
            if name in self._history:
                changes = self._history[name] = [*self._history[name][-50:], (_now(), value)]
                packed = (
                    b"" if value is None else _pack("QQ", (c for c in changes if None not in c))
                )
                self.state.set("history", self.slot, packed, int(name == "utilization"))
        if values.get("power_mw") is not None and self._meter:
            self._set_meter(self.energy_mj(), values["power_mw"])

    def get(self, name):
        return self.state.get(name, self.slot)

    def set_field(self, field_id, value, scope=0, value_type=3, error=None):
        tag = 100 + error if error else value_type + 1
        self.state.set("field", self.slot, value, field_id, scope, tag)

    def energy_mj(self):
        since, millijoules, milliwatts = self._meter
        return millijoules + milliwatts * (_now() - since) // 1_000_000

    def set_energy(self, millijoules):
        """None takes the counter away, as before Volta."""
        self._set_meter(millijoules, self.get("power_mw"))

    def _set_meter(self, millijoules, milliwatts):
        self._meter = None if millijoules is None else (_now(), millijoules, milliwatts)
        self.state.set("meter", self.slot, self._meter and struct.pack("QQQ", *self._meter))

    def xid(self, *codes, instance=-1):
        self._xids += [code | (instance + 1) << 32 for code in codes]
        self.state.set("xids", self.slot, struct.pack(f"{len(self._xids)}Q", *self._xids))
        self.state.ring("events")

    def partition(self, *instances):
        """Turn MIG on, with these instances."""
        for position in range(8):
            self.set(position + 1, gpu_instance=None)
        for position, each in enumerate(instances, 1):
            self.set(
                position,
                uuid=each.uuid(self),
                name=f"NVIDIA H100 80GB HBM3 MIG {each.slices}g.{each.slices * 10}gb",
                slices=each.slices,
                placement=each.placement,
                memory_total=each.slices * 10 * GIB,
                memory_reserved=0,
                memory_used=each.memory_used,
                gpm={1: 0, 2: 0, 5: 0, **each.gpm},
                gpu_instance=each.instance,
            )
        self.set(mig_mode=1)

    def start(self, pid, memory=GIB, utilization=0, kinds=("compute",), instance=None, **record):
        """`record` overrides the accounting record's average, memory_average, peak and start."""
        self.processes[pid] = _Process(memory, kinds, utilization, instance)
        if self.get("accounting_mode"):
            defaults = {"average": utilization, "memory_average": 0, "peak": memory}
            self._live[pid] = {**defaults, "start": time.time(), "milliseconds": 0, **record}
        self._publish()

    def change(self, pid, **values):
        vars(self.processes[pid]).update(values)
        if record := self._live.get(pid):
            process = self.processes[pid]
            record.update(average=process.utilization, peak=max(record["peak"], process.memory))
        self._publish()

    def end(self, pid, milliseconds=None):
        del self.processes[pid]
        if record := self._live.pop(pid, None):
            lived = max(int((time.time() - record["start"]) * 1000), 1)
            self._ended.pop(pid, None)  # the driver keeps one ended record for each pid
            self._ended[pid] = {**record, "milliseconds": milliseconds or lived}
            if len(self._ended) > self.ended_records_kept:
                del self._ended[next(iter(self._ended))]
        self._publish()

    def add_samples(self, *samples):
        """Add (pid, timestamp or 0 for now, percent) to what the processes give."""
        self._extra_samples = samples
        self._publish()

    @contextmanager
    def between_polls(self):
        """Nothing in this block shows until its end."""
        self._batching = True
        yield
        self._batching = False
        self._publish()

    def _publish(self):
        if self._batching:
            return
        for kind, number in _KINDS.items():
            rows = [
                (
                    pid,
                    _or(p.memory, UNKNOWN),
                    _or(p.instance, ALL_LINKS),
                    _or(p.instance and 0, ALL_LINKS),
                )
                for pid, p in self.processes.items()
                for _ in range(p.kinds.count(kind))
            ]
            self.state.set("processes", self.slot, _pack("IQII", rows), number)
        rates = {pid: (p.utilization, p.encoder, p.decoder) for pid, p in self.processes.items()}
        samples = [(pid, 0, *each) for pid, each in rates.items() if any(each)]
        samples += [(*sample, 0, 0) for sample in self._extra_samples]
        self.state.set("samples", self.slot, _pack("IQI4xII", samples))
        # An ended record hides a live one with the same pid.
        records = [
            (
                pid,
                _or(r["average"], 0xFFFFFFFF),
                _or(r["memory_average"], 0xFFFFFFFF),
                _or(r["peak"], UNKNOWN),
                r["milliseconds"],
                int(r["start"] * 1e6),
                not r["milliseconds"],
            )
            for pid, r in sorted((self._live | self._ended).items())
        ]
        self.state.set("records", self.slot, _pack("QIIQQQI20x", records))
        pids = [*self._ended, *self._live]
        self.state.set("accounted_pids", self.slot, struct.pack(f"{len(pids)}I", *pids))


def _or(value, unknown):
    return unknown if value is None else value


def _pack(layout, rows):
    pack = struct.Struct(layout).pack
    return b"".join(pack(*row) for row in rows)


class Node(_Faults):
    """A fault set here strikes every GPU, and the calls that name none."""

    def __init__(self, folder, procfs, gpus=8, driver=NEWEST, links=2, installed=True):
        self.slot, self._failing = NODE, set()
        self._folder, self._procfs, self._links = folder, procfs, links
        self._defines = (f"-DDRIVER={driver}",)
        folder.mkdir(parents=True, exist_ok=True)
        self.state = State(folder / "state")
        self.environment = {
            "LD_LIBRARY_PATH": str(folder),
            "NVML_STANDIN_STATE": str(folder / "state"),
        }
        self.set(driver_version=DRIVERS[driver], events=0)
        self._made = 0
        self.arrange([self.new_gpu() for _ in range(gpus)])
        # An empty file stops the loader, which might else find this machine's real library.
        (folder / "libnvidia-ml.so.1").touch()
        if installed:
            self.install()

    def install(self):
        link = self._folder / "new"
        link.symlink_to(library("nvml.c", *self._defines))
        link.rename(self._folder / "libnvidia-ml.so.1")

    def set(self, **values):
        for name, value in values.items():
            self.state.set(name, NODE, value.encode() if isinstance(value, str) else value)

    def new_gpu(self):
        self._made += 1
        return Gpu(self.state, self._made - 1, self._links)

    def arrange(self, gpus):
        """Set which GPUs there are, in the order of their indices."""
        self.state.set("order", NODE, struct.pack(f"{len(gpus)}I", *(gpu.slot for gpu in gpus)))
        bound = self._procfs / "driver/nvidia/gpus"
        for gpu in getattr(self, "gpus", ()):
            if gpu not in gpus:
                gpu.set(removed=1)
                shutil.rmtree(bound / gpu.pci)
        self.gpus = list(gpus)
        for gpu in gpus:
            gpu.set(removed=0)
            (bound / gpu.pci).mkdir(parents=True, exist_ok=True)
            facts = f"GPU UUID: \t {gpu.uuid}\nBus Location: \t {gpu.pci}\n"
            (bound / gpu.pci / "information").write_text(f"{facts}Device Minor: \t {gpu.minor}\n")

    def calls(self, function, gpu=None):
        slots = [gpu.slot] if gpu else [NODE, *range(self._made)]
        return sum(self.state.calls(function, slot) for slot in slots)

    def clock_environment(self):
        """With this, `set(clock_shift=seconds)` moves the process's wall clock."""
        return {"LD_PRELOAD": str(library("clock.c"))}
