"""The Fleet, Node and Usage dashboards."""

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models.dashboard import VariableOption

from generate.panels import as_json, board, choice, graph, listing, number
from generate.recording import WORKLOAD_LABELS

_SLOWED = 'gpu_throttled{reason=~"sw_thermal|hw_thermal|hw_slowdown|power_brake"} == 1'
_IDLE = f"sum by ({WORKLOAD_LABELS}) (workload:gpu_idle_hours:1m) * 60"


def _count(expr):
    """0 where there are GPUs and none matches, but no data where there are no GPUs."""
    return f"count({expr}) or 0 * count(gpu_up)"


def _fleet():
    """Counts, top lists and recorded totals: nothing here draws one line for each GPU."""
    hottest = 'topk(15, max by (instance, gpu) (gpu_temperature_celsius{sensor!="memory"}))'
    faults = 'ALERTS{alertstate="firing", alertname=~"Gpu.+", severity!="info"}'
    panels = [
        number("GPUs up", "sum(gpu_up)"),
        number("GPUs down", _count("gpu_up == 0"), bad_from=1),
        number(
            "Nodes not read",
            _count(
                'group by (instance) (up{job="gpu-exporter"} == 0 or gpu_exporter_backend_up == 0)'
            ),
            bad_from=1,
        ),
        number(
            "GPUs slowed down",
            _count(f"group by (instance, uuid) ({_SLOWED})"),
            bad_from=1,
            description="By heat or a power brake. The power cap is normal under load.",
        ),
        number("GPUs held idle", "sum(team:gpu_idle_hours:1m) * 60"),
        number("Power", "sum(gpu_power_watts)", "watt"),
        listing(
            "Broken",
            {"Alerts": (f"count by (alertname, severity, instance, gpu) ({faults})", "none")},
            "The shipped alerts that are firing.",
        ),
        listing("Hottest", {"Temperature": (hottest, "celsius")}),
        listing(
            "Slowed down",
            {"Now": (f"topk(50, max by (instance, gpu, reason) ({_SLOWED}))", "bool")},
        ),
        listing("Held idle", {"GPUs": (f"topk(15, {_IDLE} > 0)", "none")}, "In the last minute."),
        graph("GPUs", "none", {"up": "cluster:gpu_up:sum", "known": "cluster:gpu_up:count"}),
        graph("Mean utilisation", "percentunit", {"fleet": "cluster:gpu_utilization_ratio:avg"}),
        graph("Power", "watt", {"fleet": "cluster:gpu_power_watts:sum"}),
    ]
    return as_json(board("Fleet", "What is broken, hot, throttled or idle.", "6h"), panels)


def _node():
    def of(name, extra=""):
        return f'{name}{{instance="$instance", gpu=~"$gpu"{extra}}}'

    def rate(name):
        return f"rate({of(name)}[$__rate_interval])"

    def per_gpu(name):
        return f"max by (gpu, uuid) ({of(name)})"

    def per_process(name):
        labels = "gpu, pid, command, namespace, pod, slurm_job, user"
        joined = f"{of('gpu_process_info')} * on (uuid, gpu_instance, pid) group_left {of(name)}"
        return f"max by ({labels}) ({joined})"

    def per_workload(name):
        return f"sum by (gpu, {WORKLOAD_LABELS}) ({of(name)})"

    gpu = "GPU {{gpu}}"
    who = "{{namespace}} {{pod}}{{slurm_job}} {{user}}"
    panels = [
        listing(
            "GPUs",
            {
                "Utilisation": (per_gpu("gpu_utilization_ratio"), "percentunit"),
                "Up": (per_gpu("gpu_up"), "bool"),
                "Memory": (per_gpu("gpu_memory_used_bytes"), "bytes"),
                "Power": (per_gpu("gpu_power_watts"), "watt"),
                "Hottest sensor": (per_gpu("gpu_temperature_celsius"), "celsius"),
            },
            span=24,
            empty="-",
        ),
        listing(
            "Workloads",
            {
                "Memory": (per_workload("gpu_workload_memory_used_bytes"), "bytes"),
                "Utilisation": (per_workload("gpu_workload_utilization_ratio"), "percentunit"),
                "Allocated": (per_workload("gpu_workload_allocated"), "bool"),
            },
            empty="-",
        ),
        listing(
            "Processes",
            {
                "Memory": (per_process("gpu_process_memory_used_bytes"), "bytes"),
                "Utilisation": (per_process("gpu_process_utilization_ratio"), "percentunit"),
            },
            empty="-",
        ),
        graph("Utilisation", "percentunit", {gpu: rate("gpu_busy_seconds_total")}),
        graph("Memory", "bytes", {gpu: of("gpu_memory_used_bytes")}),
        graph(
            "Power",
            "watt",
            {gpu: rate("gpu_energy_joules_total"), f"{gpu} peak": of("gpu_power_peak_watts")},
        ),
        graph("Temperature", "celsius", {gpu + " {{sensor}}": of("gpu_temperature_celsius")}),
        graph("Clock", "hertz", {gpu: of("gpu_clock_hertz", ', clock="graphics"')}),
        graph(
            "Time throttled",
            "percentunit",
            {gpu + " {{reason}}": rate("gpu_throttled_seconds_total") + " > 0"},
        ),
        graph(
            "Power by workload",
            "watt",
            {
                who: f"sum by ({WORKLOAD_LABELS}) ({rate('gpu_workload_energy_joules_total')})",
                "unattributed": f"sum({rate('gpu_unattributed_energy_joules_total')})",
            },
            "An estimate on a shared GPU.",
        ),
        graph(
            "Tensor cores", "percentunit", {gpu: of("gpu_tensor_active_ratio")}, "From Hopper on."
        ),
        graph(
            "Traffic",
            "Bps",
            {
                "PCIe {{direction}}": f"sum by (direction) ({rate('gpu_pcie_bytes_total')})",
                "NVLink {{direction}}": f"sum by (direction) ({rate('gpu_nvlink_bytes_total')})",
            },
        ),
        listing("XIDs", {"Events": (f"max by (gpu, xid) ({of('gpu_xid_errors_total')})", "none")}),
        listing(
            "Memory errors",
            {
                "ECC errors": (f"max by (gpu, kind) ({of('gpu_ecc_errors_total')})", "none"),
                "Remapped rows": (f"max by (gpu, kind) ({of('gpu_remapped_rows_total')})", "none"),
            },
            empty="-",
        ),
    ]
    gpus = choice("gpu", "GPU", 'label_values(gpu_up{instance="$instance"}, gpu)')
    everything = VariableOption(text="All", value="$__all")
    builder = (
        board("Node", "One node's GPUs, and who is on them.", "3h", "30s")
        .with_variable(
            choice("instance", "Node", "label_values(gpu_exporter_build_info, instance)")
        )
        .with_variable(gpus.multi(True).include_all(True).all_value(".*").current(everything))
    )
    return as_json(builder, panels)


def _usage():
    def total(name, level="team", by="", where=""):
        grouping = f" by ({by}) " if by else ""
        return f"sum{grouping}(sum_over_time({level}:gpu_{name}:${{rollup}}{where}[$__range]))"

    def ranking(title, by, where, level="team"):
        def of(name):
            return total(name, level, by, where)

        top = f"topk(25, {of('held_hours')} > 0)"
        used = of("used_hours" if level == "team" else "busy_hours")
        columns = {
            "Held": (top, "suffix: h"),
            "Efficiency": (f"clamp_max({used} / {top}, 1)", "percentunit"),
            "Energy": (f"{of('kwh')} and {top}", "kwatth"),
        }
        return listing(title, columns, "The top 25, in GPU-hours.", empty="-")

    def gpus(name):
        return f"sum(avg_over_time(team:gpu_{name}:1m[$__interval])) * 60"

    idlers = f"topk(25, {total('idle_hours', 'idler', WORKLOAD_LABELS)} > 0)"
    panels = [
        number("GPU-hours held", total("held_hours")),
        number("GPU-hours busy", total("busy_hours")),
        number("GPU-hours idle", total("idle_hours")),
        number(
            "Efficiency",
            f"{total('used_hours')} / {total('held_hours')}",
            "percentunit",
            description="Busy over held time. Nobody counts as busier than their share.",
        ),
        number("Energy", total("kwh", "cluster"), "kwatth"),
        number(
            "Unattributed energy",
            total("unattributed_kwh", "cluster"),
            "kwatth",
            description="Mostly that of GPUs which nobody held.",
        ),
        ranking("By namespace", "namespace", '{namespace!=""}'),
        ranking("By user", "account, user", '{user!=""}'),
        ranking("By Slurm job", "slurm_job, account, user", '{slurm_job!=""}', "workload"),
        listing(
            "Worst idle holders",
            {"Idle": (idlers, "suffix: h")},
            "The top 25, by idle GPU-hours in stretches of under 5% busy.",
        ),
        graph(
            "GPUs held, busy and idle",
            "none",
            {name: gpus(f"{name}_hours") for name in ("held", "busy", "idle")},
            span=24,
        ).interval("5m"),
    ]
    rollup = (
        dashboard.CustomVariable("rollup")
        .label("Roll-up")
        .description("Take 1h for ranges of over a day. It lags by up to an hour.")
        .values("1m,1h")
        .current(VariableOption(text="1m", value="1m"))
    )
    builder = board("Usage", "GPU-hours, efficiency and energy by owner.", "24h", "15m")
    return as_json(builder.with_variable(rollup), panels)


def documents():
    return {"fleet.json": _fleet(), "node.json": _node(), "usage.json": _usage()}
