"""Notes which files of sysfs a backend uses, and then times and copies them."""

import contextlib
import os
import sys
import time
from pathlib import Path


class SysfsRecorder:
    def __init__(self, sysfs):
        self._sysfs, self._root = sysfs, Path(sysfs).resolve()
        self._paths, self._is_on = set(), True
        sys.addaudithook(self._note)

    def _note(self, event, arguments):
        is_read = self._is_on and event in ("open", "os.listdir")
        if is_read and str(arguments[0]).startswith((f"{self._sysfs}/", f"{self._root}/")):
            self._paths.add(Path(arguments[0]))

    @contextlib.contextmanager
    def paused(self):
        self._is_on = False
        try:
            yield
        finally:
            self._is_on = True

    def _name(self, path):
        return os.path.relpath(path, self._root)

    def result(self):
        """Paths are those after the links are followed, and `links` has the links."""
        self._is_on = False
        files, links, folders, timings = {}, {}, set(), {}
        for path in sorted(self._paths | {*self._root.glob("class/drm/renderD*/device")}):
            for part in (path, *path.parents):
                place = part.parent.resolve() / part.name
                if place.is_symlink() and place.is_relative_to(self._root):
                    links[self._name(place)] = self._name(place.resolve())
            name, began = self._name(path.resolve()), time.perf_counter()
            if path.is_dir():
                folders.add(name)
                continue
            with contextlib.suppress(OSError):
                data = path.read_bytes()
                timings[name] = {"calls": 1, "median_seconds": time.perf_counter() - began}
                files[name] = (
                    {"after": data.hex()}
                    if path.name == "gpu_metrics"
                    else data.decode(errors="replace")
                )
        return {
            "timings": timings,
            "sysfs": {"files": files, "links": links, "folders": sorted(folders)},
        }
