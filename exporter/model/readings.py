"""What a backend reports about one GPU."""

from __future__ import annotations

from msgspec import Struct

from exporter.model.ownership import Ownership

MAX_WATTS = 5000.0
"""No board draws this much: a higher power, or a faster rise in energy, is a driver fault."""


class Identity(Struct, frozen=True, kw_only=True):
    index: int
    uuid: str = ""
    vendor: str = ""
    """Empty while the GPU has never answered."""
    model: str = ""
    serial: str = ""
    pci_bus_id: str = ""
    driver_version: str = ""
    vbios_version: str = ""
    aliases: tuple[str, ...] = ()
    """Other names that schedulers use for it, such as `nvidia3` or `amdgpu_xcp_9`."""
    partition: int = 0
    """Its place among the devices of a partitioned board."""


class Accounting(Struct, frozen=True, gc=False):
    """The driver's record of one process over its life."""

    pid: int
    average_utilization_ratio: float | None = None
    average_memory_controller_utilization_ratio: float | None = None
    memory_peak_bytes: int | None = None
    start_time_seconds: float | None = None
    duration_seconds: float | None = None
    """Known once it has ended."""


class RunningProcess(Struct, frozen=True, array_like=True, gc=False):
    pid: int
    type: str = "compute"
    gpu_instance: str = ""
    memory_used_bytes: int | None = None
    utilization_ratio: float | None = None
    accounting: Accounting | None = None
    command: str = ""
    """The name that a tool printed. The one in /proc wins."""


class MigDevice(Struct, frozen=True):
    """A compute instance: the unit that a scheduler hands out."""

    uuid: str
    profile: str
    slices: int | None = None


class Activity(Struct, frozen=True, kw_only=True):
    """What a board and each of its MIG instances report alike."""

    memory_used_bytes: int | None = None
    memory_free_bytes: int | None = None
    memory_reserved_bytes: int | None = None
    memory_total_bytes: int | None = None
    graphics_active_ratio: float | None = None
    sm_active_ratio: float | None = None
    sm_occupancy_ratio: float | None = None
    tensor_active_ratio: float | None = None
    memory_bandwidth_ratio: float | None = None
    pipe_active_ratio: dict[str, float] = {}


class MigInstance(Activity, frozen=True, kw_only=True):
    gpu_instance: str
    devices: tuple[MigDevice, ...] = ()
    slices: int | None = None
    board_fraction: float | None = None
    placement_start: int | None = None


class Partition(Struct, frozen=True):
    """Marks a device that is one of `count` on a board, with the whole board's draw."""

    count: int
    board_power_watts: float | None = None
    board_energy_joules: float | None = None


class Values(Activity, frozen=True, kw_only=True, omit_defaults=True):
    """The fields that a reading and a snapshot have in common.

    A field is named after its metric, without `gpu_` and `_total`. A dict has one level for each
    of the metric's own labels.
    """

    utilization_ratio: float | None = None
    memory_controller_utilization_ratio: float | None = None
    encoder_utilization_ratio: float | None = None
    decoder_utilization_ratio: float | None = None
    memory_used_ratio: float | None = None
    temperature_celsius: dict[str, float] = {}
    temperature_limit_celsius: dict[str, dict[str, float]] = {}
    fan_speed_ratio: float | None = None
    power_watts: float | None = None
    power_instant_watts: float | None = None
    power_limit_watts: float | None = None
    driver_energy_joules: float | None = None
    clock_hertz: dict[str, float] = {}
    clock_max_hertz: dict[str, float] = {}
    performance_state: int | None = None
    mode_enabled: dict[str, bool] = {}
    utilization_peak_ratio: float | None = None
    power_peak_watts: float | None = None

    throttled: dict[str, bool] = {}
    throttled_seconds: dict[str, float] = {}
    ecc_errors: dict[str, int] = {}
    ecc_lifetime_errors: dict[str, int] = {}
    remapped_rows: dict[str, int] = {}
    row_remap_pending: bool | None = None
    row_remap_failed: bool | None = None
    retired_pages: dict[str, int] = {}
    page_retirement_pending: bool | None = None
    reset_required: bool | None = None
    vgpu_licensed: bool | None = None

    pcie_link_generation: int | None = None
    pcie_link_width: int | None = None
    pcie_link_max_generation: int | None = None
    pcie_link_max_width: int | None = None
    pcie_replays: int | None = None
    pcie_bytes: dict[str, int] = {}
    pcie_bytes_per_second: dict[str, float] = {}
    nvlink_bytes: dict[str, int] = {}
    nvlink_bytes_per_second: dict[str, float] = {}
    nvlink_up: dict[str, bool] = {}
    nvlink_errors: dict[str, dict[str, int]] = {}

    mig_instances: tuple[MigInstance, ...] = ()


class Reading(Values, frozen=True, kw_only=True):
    """One poll of one GPU. Counters are the driver's own, and peaks span this poll alone."""

    time: float
    """On the monotonic clock, which all processes of a host share."""
    processes: tuple[RunningProcess, ...] | None = None
    unlisted_utilization: dict[int, float] = {}
    """Work since the last poll, by pid, of processes that no longer run."""
    ended: tuple[Accounting, ...] = ()
    """Records that the driver closed since the last poll, oldest first."""
    ended_is_backlog: bool = False
    """`ended` is all that the driver remembers, so some of it may have been reported before."""
    watches_xids: bool = False
    partition: Partition | None = None


class Fault(Struct, frozen=True):
    reason: str
    """One of those that `gpu_exporter_errors_total` lists."""
    message: str


class Poll(Struct, frozen=True, kw_only=True):
    """One attempt to read one vendor's GPUs. Dicts of GPUs are keyed by UUID."""

    vendor: str
    backend: str = ""
    """Empty while none has ever worked."""
    gpus: tuple[Identity, ...] = ()
    """Every GPU that is known. One with neither a reading nor a fault was not reached."""
    readings: dict[str, Reading] = {}
    down: dict[str, Fault] = {}
    failures: dict[str, Fault] = {}
    """By backend: why it reads nothing."""
    complete: bool = False
    started: float = 0.0
    valid_for: float = 0.0
    """The age at which a reading is withdrawn."""
    reasons: tuple[str, ...] = ()
    """One for each error of this poll."""
    restarts: int = 0
    unplaced: tuple[RunningProcess, ...] = ()
    ownership: Ownership | None = None
