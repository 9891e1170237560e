"""Compares our values with those that the vendor's tool gives between two of our reads."""

_MIB = 1 << 20
# How far a value may lie outside our two reads, by its unit. The tools round, and values move.
_TOLERANCES = {
    "_bytes": 8 * _MIB,
    "_ratio": 0.1,
    "_celsius": 3,
    "limit_watts": 0.5,
    "_watts": 30,
    "max_hertz": 0,
    "_hertz": 100e6,
    "_seconds": 0.01,
}
_IDENTITY = ("uuid", "model", "serial", "driver_version", "vbios_version")


def flat(values, prefix=""):
    """Numbers by name, with the labels after dots."""
    found = {}
    for name, value in values.items():
        if isinstance(value, dict):
            found |= flat(value, f"{prefix}{name}.")
        elif isinstance(value, int | float):
            found[prefix + name] = value
    return found


def rows(before, after, theirs):
    """`agrees` is None for a value that only we give. One that only the tool gives is our miss."""
    for key, gpu in after.items():
        index, told = gpu["identity"]["index"], theirs.get(key, {"identity": {}, "values": {}})
        for name in _IDENTITY:
            ours, tool = gpu["identity"][name], told["identity"].get(name) or None
            yield {
                "gpu": index,
                "name": name,
                "ours": ours,
                "tool": tool,
                "agrees": tool and ours == tool,
            }
        reads = [flat(each["values"]) for each in (before.get(key, gpu), gpu)]
        printed = flat(told["values"])
        for name in sorted(reads[1] | printed):
            ours, tool = [read[name] for read in reads if name in read], printed.get(name)
            field = name.partition(".")[0]
            room = next((t for unit, t in _TOLERANCES.items() if field.endswith(unit)), 0)
            agrees = (
                None
                if tool is None
                else bool(ours) and min(ours) - room <= tool <= max(ours) + room
            )
            yield {"gpu": index, "name": name, "ours": ours, "tool": tool, "agrees": agrees}
