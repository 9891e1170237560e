"""Makes a host answer as the one did on which `make hardware` ran."""

import os
import subprocess

from tests.standin.build import HERE
from tests.support.host import write


def _literal(digits):
    return '"' + "".join(f"\\x{digits[at : at + 2]}" for at in range(0, len(digits), 2)) + '"'


def _argument(entry):
    if entry is None:
        return "{0}"
    if "after" in entry:
        before, after = entry["before"], entry["after"]
        return f"{{0, 0, {_literal(before)}, {_literal(after)}, {len(before) // 2}, {len(after) // 2}}}"
    if "handle" in entry:
        return f"{{~0ull, {int(entry['handle'])}ull}}"
    return f"{{0xffffffff, {int(entry['number']) & 0xFFFFFFFF}u}}"


def _source(reading):
    """A recording comes from a stranger, so nothing of it goes into the source unchecked."""
    by_function = {}
    for answer in reading["nvml_answers"]:
        assert answer["function"].isidentifier() and answer["function"].startswith("nvml")
        for entry in filter(None, answer["arguments"]):
            bytes.fromhex(entry.get("before", "") + entry.get("after", ""))
        arguments = ", ".join(map(_argument, answer["arguments"])) or "{0}"
        by_function.setdefault(answer["function"], []).append(
            f"{{{int(answer['status'])}, 0, {{{arguments}}}}}"
        )
    yield f'#include "{HERE}/replay.h"'
    parameters = ", ".join(f"uint64_t a{n}" for n in range(6))
    for name, answers in by_function.items():
        yield f"int {name}({parameters}) {{ static Answer all[] = {{{', '.join(answers)}}};"
        once = int(name.endswith("Alloc"))
        yield f"return replay(all, {len(answers)}, {once}, (uint64_t[]){{a0, a1, a2, a3, a4, a5}}); }}"
    fields = [
        f"{{{int(f['handle'])}ull, {_literal(bytes.fromhex(f['after']).hex())}}}, "
        for f in reading["nvml_fields"]
    ]
    yield f"static const Field fields[] = {{{''.join(fields)}{{0}}}};"
    yield "int nvmlDeviceGetFieldValues(uint64_t handle, int count, char *entries) {"
    yield "return replay_fields(fields, handle, count, entries); }"


def _inside(root, name):
    path = root / os.path.normpath(name)
    assert path.resolve().is_relative_to(root.resolve()), name
    return path


def install(host, reading):
    """`reading` is one vendor's `idle` or `loaded` part of a recording."""
    if "nvml_answers" in reading:
        source = host.root / "replay.c"
        source.write_text("\n".join(_source(reading)))
        library = f"{host.node.environment['LD_LIBRARY_PATH']}/libnvidia-ml.so.1"
        subprocess.run(
            [os.environ.get("CC", "cc"), "-shared", "-fPIC", source, "-o", library], check=True
        )
        return
    sysfs = reading["sysfs"]
    for name in sysfs["folders"]:
        _inside(host.sysfs, name).mkdir(parents=True, exist_ok=True)
    for name, content in sysfs["files"].items():
        write(
            _inside(host.sysfs, name),
            content if isinstance(content, str) else bytes.fromhex(content["after"]),
        )
    for name, target in sysfs["links"].items():
        link = _inside(host.sysfs, name)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(_inside(host.sysfs, target))
