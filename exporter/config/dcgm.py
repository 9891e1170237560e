"""Maps dcgm-exporter's flags and environment variables onto our settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from exporter.config import values
from exporter.config.loader import Given
from exporter.config.schema import SETTINGS, variable_name
from exporter.config.values import ConfigError


class Option(NamedTuple):
    flags: tuple[str, ...]
    variable: str
    key: str
    off_when: bool | None = None
    """For a switch: the position in which it sets `key` to null."""

    @property
    def is_switch(self) -> bool:
        return self.off_when is not None or SETTINGS[self.key].parse is values.boolean


OPTIONS = (
    Option(("-a", "--address"), "DCGM_EXPORTER_LISTEN", "web.listen_address"),
    Option(("-c", "--collect-interval"), "DCGM_EXPORTER_INTERVAL", "interval"),
    Option(("-f", "--collectors"), "DCGM_EXPORTER_COLLECTORS", "metrics.dcgm.collectors_file"),
    Option(
        ("--pod-resources-kubelet-socket",),
        "DCGM_POD_RESOURCES_KUBELET_SOCKET",
        "paths.kubelet_socket",
    ),
    Option(("-k", "--kubernetes"), "DCGM_EXPORTER_KUBERNETES", "paths.kubelet_socket", False),
    Option(("--hpc-job-mapping-dir",), "DCGM_HPC_JOB_MAPPING_DIR", "paths.job_dir"),
    Option(("--web-config-file",), "DCGM_EXPORTER_WEB_CONFIG_FILE", "web.config_file"),
    Option(("-n", "--no-hostname"), "DCGM_EXPORTER_NO_HOSTNAME", "metrics.dcgm.host_label", True),
    Option(
        ("--kubernetes-enable-pod-labels",),
        "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS",
        "metrics.dcgm.pod_labels",
    ),
    Option(
        ("--kubernetes-enable-pod-uid",),
        "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID",
        "metrics.dcgm.pod_uid",
    ),
    Option(
        ("--kubernetes-pod-label-allowlist-regex",),
        "DCGM_EXPORTER_KUBERNETES_POD_LABEL_ALLOWLIST_REGEX",
        "metrics.dcgm.pod_label_patterns",
    ),
)


def translate(
    flags: Mapping[str, str | None], environ: Mapping[str, str]
) -> tuple[list[Given], list[Given]]:
    """Return the settings that these options make, and the defaults that they change.

    `flags` holds each option's value under the name of its variable.
    """
    settings: list[Given] = []
    used = False
    for option in OPTIONS:
        raw, origin = flags.get(option.variable), option.flags[-1]
        if raw is None:
            raw, origin = environ.get(option.variable) or None, option.variable
        if raw is None:
            continue
        used = True
        if origin == option.variable and environ.get(variable_name(option.key)):
            continue
        if option.off_when is None:
            in_ms = option.key == "interval" and raw.strip().isdigit()
            settings.append(Given(option.key, raw + "ms" if in_ms else raw, origin))
            continue
        try:
            if values.boolean(raw) == option.off_when:
                settings.append(Given(option.key, None, origin))
        except ConfigError as error:
            raise ConfigError(f"{origin}: {error}") from None
    names = Given("metrics.names", ["native", "dcgm-classic"], "dcgm-exporter's options")
    needs_pods = [
        Given("kubernetes.pods", given.raw, given.origin)
        for given in settings
        if given.key in ("metrics.dcgm.pod_labels", "metrics.dcgm.pod_uid")
        and str(given.raw).lower() in ("true", "1", "yes", "on")
    ]
    return settings, [names, *needs_pods] if used else []
