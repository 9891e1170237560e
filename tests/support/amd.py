"""AMD cards in a made-up sysfs, laid out as the kernel's amdgpu and KFD documents describe."""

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
                facts = f"location_id {bus << 8 | place}\ndomain 0\ndrm_render_minor {minor}\n"
                write(node / "properties", f"{facts}unique_id {int(self.unique_id, 16)}\n")

    def set(self, files):
        for name, value in files.items():
            write(self.folder / name, f"{value}\n")

    def run(self, pid, memory, place=0):
        write(self._kfd / f"proc/{pid}/vram_{self.gpu_ids[place]}", f"{memory}\n")
