"""Takes what could identify a machine or a person out of a recording, and keeps its lengths."""

import re
import secrets

# Ids that nothing of ours reads: where they begin and end in the call's struct.
_IDS_IN_STRUCTS = {
    "nvmlDeviceGetGpuFabricInfo": (0, 16),
    "nvmlDeviceGetGpuFabricInfoV": (4, 20),
    "nvmlDeviceGetPlatformInfo": (4, 20),
}
_UUID = re.compile(r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
_PROGRAM_IN_CSV = re.compile(r"(?m)^([0-9A-Fa-f:.]+, [^,]*, [^,]*, ).*$")
_PROGRAM_IN_JSON = re.compile(r'("PID\d+": ")(?:[^"\\]|\\.)*?((?:, \w+){3,4}")')
_HOME = re.compile(r"/(?:home|users?|u)/[^/\s\"]+")


def _random_like(text):
    """The same shape, so that the copy parses as the original did."""
    return re.sub(r"[0-9A-Za-z]", lambda _: str(1 + secrets.randbelow(9)), text)


def _replacements(vendors):
    found = {}
    readings = (each[state] for each in vendors.values() for state in ("idle", "loaded"))
    for reading in readings:
        texts = []
        for gpu in reading.get("gpus", {}).values():
            identity = gpu["identity"]
            texts += [identity["serial"], identity["rack"]]
            if unique_id := re.match(r"GPU-0*([0-9a-f]{9,16})(-\d+)?$", identity["uuid"]):
                texts.append(unique_id[1])
        for name, text in reading.get("sysfs", {}).get("files", {}).items():
            if name.endswith("/properties") and (number := re.search(r"unique_id (\d{9,})", text)):
                digits = f"{int(number[1]):x}"
                masked = found.setdefault(digits, _random_like(digits))
                found[number[1]] = str(int(masked, 16))
        for row in reading.get("comparison", ()):
            if row["name"] == "serial":
                texts.append(row["tool"])
        for text in filter(None, texts):
            found.setdefault(text, _random_like(text))
    return found


def masked(vendors):
    replacements = _replacements(vendors)

    def in_text(text):
        text = _UUID.sub(
            lambda m: (
                replacements.setdefault(m[0], _random_like(m[0]))
                if m[0] not in replacements.values()
                else m[0]
            ),
            text,
        )
        for secret in sorted(replacements, key=len, reverse=True):
            if len(secret) >= 5:
                text = re.sub(re.escape(secret), replacements[secret], text, flags=re.I)
        return text

    def walk(value, key=""):
        if isinstance(value, list):
            return [walk(each, key) for each in value]
        if isinstance(value, dict):
            if span := _IDS_IN_STRUCTS.get(value.get("function")):
                entry, (start, end) = value["arguments"][1], span
                digits = entry["after"]
                entry["after"] = digits[: 2 * start] + "00" * (end - start) + digits[2 * end :]
            return {name: walk(each, name) for name, each in value.items()}
        if not isinstance(value, str) or key == "before":
            return value
        if key == "after":
            return in_text(bytes.fromhex(value).decode("latin-1")).encode("latin-1").hex()
        if key.startswith("--query-compute-apps"):
            value = _PROGRAM_IN_CSV.sub(r"\1program", value)
        return _HOME.sub("/home/someone", in_text(_PROGRAM_IN_JSON.sub(r"\1program\2", value)))

    return walk(vendors)
