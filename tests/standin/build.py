"""Compiles the stand-in against NVIDIA's own nvml.h."""

import hashlib
import importlib.metadata
import os
import subprocess
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
OUTPUT = HERE.parents[1] / "build" / "standin"


@cache
def library(source="nvml.c", *defines):
    header = next(f for f in importlib.metadata.files("nvidia-nvml-dev") if f.name == "nvml.h")
    sources = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.[ch]")))
    digest = hashlib.sha256(sources + repr((source, defines)).encode()).hexdigest()[:16]
    target = OUTPUT / f"{digest}.so"
    if not target.exists():
        OUTPUT.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(f".{os.getpid()}")
        flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Werror", "-Wno-deprecated-declarations"]
        include = f"-I{header.locate().parent}"
        command = [os.environ.get("CC", "cc"), *flags, *defines, include, HERE / source]
        subprocess.run([*command, "-o", partial], check=True)
        partial.rename(target)
    return target
