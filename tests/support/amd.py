"""AMD cards in a made-up sysfs, laid out as the kernel's amdgpu and KFD documents describe."""

import struct

from tests.support.host import write

GIB = 1 << 30
CARD = {
    "vendor": "0x1002",
    "device": "0x74a1",
    "class": "0x120000",
    "product_name": "AMD Instinct MI300X",
    "serial_number": "692351001234",
    "vbios_version": "113-M3000100-102",
    "gpu_busy_percent": 64,
    "mem_busy_percent": 21,
    "mem_info_vram_total": 192 * GIB,
    "mem_info_vram_used": 48 * GIB,
    "pp_dpm_sclk": "S: 132Mhz\n0: 500Mhz\n1: 1700Mhz *\n2: 2100Mhz",
    "pp_dpm_mclk": "0: 900Mhz\n1: 1300Mhz *",
    "pp_dpm_pcie": "0: 2.5GT/s, x1 310Mhz\n1: 16.0GT/s, x8 619Mhz *",
    "current_link_speed": "32.0 GT/s PCIe",
    "current_link_width": 16,
    "max_link_speed": "32.0 GT/s PCIe",
    "max_link_width": 16,
    "pcie_replay_count": 3,
    "power/runtime_status": "active",
    "ras/umc_err_count": "ue: 1\nce: 20\nde: 0",
    "ras/gfx_err_count": "ue: 0\nce: 4",
    "ras/gpu_vram_bad_pages": "0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : R\n0x00000009 : 0x00001000 : P",
    "hwmon/hwmon4/temp2_label": "junction",
    "hwmon/hwmon4/temp2_input": 66500,
    "hwmon/hwmon4/temp2_crit": 100000,
    "hwmon/hwmon4/temp2_emergency": 110000,
    "hwmon/hwmon4/temp3_label": "mem",
    "hwmon/hwmon4/temp3_input": 52000,
    "hwmon/hwmon4/power1_input": 600_000_000,
    "hwmon/hwmon4/power1_cap": 750_000_000,
    "hwmon/hwmon4/pwm1": 51,
    "hwmon/hwmon4/pwm1_max": 255,
}


class Card:
    def __init__(self, host, number, bus, partitions=1, driver="amdgpu", files=None):
        self.address = f"0000:{bus:02x}:00.0"
        self.unique_id = f"{0x0ABC000000000000 + bus:016x}"
        self.folder = host.sysfs / "bus/pci/devices" / self.address
        self._procfs, self._minor = host.procfs, 128 + number
        self._kfd = host.sysfs / "class/kfd/kfd"
        uevent = f"DRIVER={driver}\nPCI_SLOT_NAME={self.address}"
        self.set(CARD | {"uevent": uevent, "unique_id": self.unique_id} | (files or {}))
        write(host.sysfs / "module/amdgpu/version", "6.10.5\n")
        (self._kfd / "proc").mkdir(parents=True, exist_ok=True)
        write(self._kfd / "topology/nodes/0/gpu_id", "0\n")
        self.gpu_ids = [bus * 100 + place for place in range(partitions)]
        for place, gpu_id in enumerate(self.gpu_ids):
            minor = 128 + number + place
            device = (
                host.sysfs / f"devices/platform/amdgpu_xcp_{number + place}"
                if place
                else self.folder
            )
            device.mkdir(parents=True, exist_ok=True)
            for name in (f"card{number + place}", f"renderD{minor}"):
                (host.sysfs / "class/drm" / name).mkdir(parents=True)
                (host.sysfs / "class/drm" / name / "device").symlink_to(device)
            node = self._kfd / f"topology/nodes/{minor}"
            if driver == "amdgpu":
                write(node / "gpu_id", f"{gpu_id}\n")
                write(node / "mem_banks/0/properties", f"size_in_bytes {192 * GIB // partitions}\n")
                facts = f"location_id {bus << 8 | place}\ndomain 0\ndrm_render_minor {minor}\n"
                write(node / "properties", f"{facts}unique_id {int(self.unique_id, 16)}\n")

    def set(self, files):
        for name, value in files.items():
            write(self.folder / name, value if isinstance(value, bytes) else f"{value}\n")

    def run(self, pid, memory, place=0):
        write(self._kfd / f"proc/{pid}/vram_{self.gpu_ids[place]}", f"{memory}\n")

    def draw(self, pid, client, kib=2048, place=0, descriptor=7, **nanoseconds):
        """Give a process an open DRM file, with the time that it has used of each engine."""
        link = self._procfs / f"{pid}/fd/{descriptor}"
        lines = ["pos:\t0", "flags:\t02100002", "drm-driver:\tamdgpu", f"drm-client-id:\t{client}"]
        lines += [] if place else [f"drm-pdev:\t{self.address}"]
        lines += ["pasid:\t32770", f"drm-memory-vram:\t{kib} KiB", "drm-memory-gtt: \t4 KiB"]
        lines += [f"drm-engine-{name}:\t{int(ns)} ns" for name, ns in nanoseconds.items()]
        write(self._procfs / f"{pid}/fdinfo/{descriptor}", "\n".join(lines) + "\n")
        if not link.is_symlink():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(f"/dev/dri/renderD{self._minor + place}")


# From kgd_pp_interface.h: the size, and the offsets of energy, link width, XGMI bytes, throttle
# residency, XGMI status, the number of partitions, the first partition, and their stride.
LAYOUTS = {
    3: (120, 24, 74, None, None, None, None, None, None),
    4: (288, 24, 48, 104, None, None, None, None, None),
    5: (360, 88, 112, 176, None, None, None, None, None),
    6: (1664, 16, 60, 128, 32, None, 306, 312, 168),
    7: (2208, 24, 68, 136, 40, 264, 338, 344, 232),
    8: (3872, 24, 68, 136, 40, 264, 338, 344, 440),
}


def gpu_metrics(minor, joules=None, xgmi=(), states=(), ticks=(), loads=(), bits=None):
    """Version 1.`minor`, on a link of 16 GT/s x4. Like the driver, this starts from all ones.

    `xgmi` is (KiB read, KiB written) by link, and `loads` each partition's dies in percent.
    """
    energy = [] if joules is None else [int(joules * 2**16)]
    read, written = [r for r, _ in xgmi], [w for _, w in xgmi]
    if minor == 9:
        members = [(0, "H", [55]), (7, "Q", energy), (16, "H", [4]), (17, "H", [160])]
        members += [(member, "Q", [tick]) for member, tick in enumerate(ticks, 9)]
        members += [(29, "Q", read), (30, "Q", written), (31, "H", states)]
        members += [(40, "I", [die for dies in loads for die in dies]), (42, "H", [0, 30])]
        body = b"".join(
            struct.pack(
                f"<Q{len(v)}{c}", 5 << 24 | "BbHhIiQq".index(c) << 20 | m << 10 | len(v), *v
            )
            for m, c, v in members
        )
        return struct.pack("<HBBi", 8 + len(body), 1, 9, len(members)) + body
    size, at_energy, link, traffic, residency, status, count, first, stride = LAYOUTS[minor]
    data = bytearray(struct.pack("<HBB", size, 1, minor).ljust(size, b"\xff"))

    def put(offset, code, values):
        if offset:
            struct.pack_into(f"<{len(values)}{code}", data, offset, *values)

    put(at_energy, "Q", energy), put(link, "H", [4, 160]), put(residency, "I", ticks)
    put(traffic, "Q", read), put(traffic and traffic + 64, "Q", written), put(status, "H", states)
    put(count, "H", [len(loads) or 1])
    put(
        {3: 20, 4: 18, 5: 18, 6: 312 + 98, 7: 344 + 98, 8: 344 + 114}[minor],
        "H",
        [0 if loads else 30],
    )
    for place, dies in enumerate(loads if first else ()):
        put(first + place * stride, "I", dies)
    if bits is not None:
        put(112, "Q", [bits])
    return bytes(data)
