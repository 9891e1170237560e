"""A real Prometheus scrapes the daemon over the stand-in."""

import subprocess

from pytest import approx

from tests.standin import GIB, MIB, Mig
from tests.support.certificates import Authority, hashed, serve_with
from tests.support.needs import program
from tests.support.prometheus import job
from tests.support.waiting import eventually

ODD_NAME = b'a"b\\\n\xff'


def busy_node(host):
    gpus = host.nvidia().gpus
    for gpu, scale in zip(gpus, (1, 2), strict=True):
        gpu.set(utilization=40 * scale, power_mw=150_000 * scale, temperature=30 * scale)
        gpu.set(memory_used=10 * GIB * scale, clock_mhz={1: 900 * scale}, gpm={5: 25 * scale})
        gpu.set(accounting_mode=1)
    gpus[1].start(host.process(10, ODD_NAME), 7 * GIB, 80)
    return gpus


def test_promql_returns_what_the_test_put_in(host, prometheus):
    gpus = busy_node(host)
    server = prometheus(job(host.serve().address))
    eventually(lambda: server.value("count_over_time(up[1m])") > 12, 40)
    assert server.by("uuid", "gpu_power_watts") == {gpus[0].uuid: 150, gpus[1].uuid: 300}
    assert server.value("avg(gpu_utilization_ratio)") == approx(0.6)
    assert server.by("command", "gpu_process_memory_used_bytes") == {'a"b\\\ufffd\ufffd': 7 * GIB}
    assert server.value("sum(rate(gpu_energy_joules_total[3s]))") == approx(450, rel=0.1)
    assert server.value("min_over_time(up[1m])") == 1
    assert (
        server.api("metadata", metric="gpu_energy_joules")["gpu_energy_joules"][0]["type"]
        == "counter"
    )


def test_promtool_finds_nothing_wrong(host):
    gpus = busy_node(host)
    gpus[0].partition(Mig(1, 3))
    gpus[1].start(host.process(11, cgroup="0::/slurm/uid_0/job_7/step_0\n"))
    daemon = host.serve()
    gpus[1].xid(79), gpus[1].end(10)
    texts = daemon.after_polls(4).text, host.run("query", "--format=prometheus").stdout
    for text in texts:
        result = subprocess.run(
            [program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
        )
        assert (result.returncode, result.stderr, "gpu_mig_info" in text) == (0, "", True)


def test_it_scrapes_through_tls_client_certificates_and_passwords(host, prometheus):
    busy_node(host)
    authority = Authority(host.root)
    tls = authority.issue("server", "127.0.0.1")
    authority.issue("client", "prometheus")
    mutual = tls | {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": "ca.crt"}
    users = {"basic_auth_users": {"prom": hashed("secret", cost=10)}}
    trust = {"ca_file": str(host.root / "ca.crt")}
    https = {"scheme": "https", "tls_config": trust}
    own = {"cert_file": str(host.root / "client.crt"), "key_file": str(host.root / "client.key")}
    password = {"basic_auth": {"username": "prom", "password": "secret"}}
    modes = {
        "tls": ({"tls_server_config": tls}, https, {}),
        "certificate": ({"tls_server_config": mutual}, https | {"tls_config": trust | own}, https),
        "password": (users, password, {"basic_auth": {"username": "prom", "password": "guess"}}),
        "both": ({"tls_server_config": tls} | users, https | password, https),
    }
    jobs = []
    for name, (web_config, right, wrong) in modes.items():
        daemon, _ = serve_with(host, web_config, name=f"{name}.yaml")
        jobs += [
            job(daemon.address, name=name, **right),
            job(daemon.address, name=f"not {name}", **wrong),
        ]
    server = prometheus(*jobs, interval="1s")
    expected = dict.fromkeys(modes, 1) | {f"not {name}": 0 for name in modes}
    eventually(lambda: server.by("job", "up") == expected, 40)
    assert server.by("job", "sum by (job) (gpu_power_watts)") == dict.fromkeys(modes, 450)


# The eight queries of dashboard 12239 in both generations, and what they give for `busy_node`.
S = '{instance=~".+", gpu=~"0|1"}'
DCGM_DASHBOARD = [
    (f"DCGM_FI_DEV_GPU_TEMP{S}", [30, 60]),
    (f"avg(DCGM_FI_DEV_GPU_TEMP{S})", [45]),
    (f"DCGM_FI_DEV_POWER_USAGE{S}", [150, 300]),
    (f"sum(DCGM_FI_DEV_POWER_USAGE{S})", [450]),
    (f"DCGM_FI_DEV_SM_CLOCK{S} * 1000000", [900e6, 1800e6]),
    (f"DCGM_FI_DEV_GPU_UTIL{S}", [40, 80]),
    (f"DCGM_FI_DEV_FB_USED{S}", [10 * GIB / MIB, 20 * GIB / MIB]),
    (f"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{S}", [0.25, 0.5]),
    (f"DCGM_FI_DEV_GPU_TEMP_CELSIUS{S}", [30, 60]),
    (f"avg(DCGM_FI_DEV_GPU_TEMP_CELSIUS{S})", [45]),
    (f"DCGM_FI_DEV_BOARD_POWER_WATTS{S}", [150, 300]),
    (f"sum(DCGM_FI_DEV_BOARD_POWER_WATTS{S})", [450]),
    (f"DCGM_FI_DEV_SM_CLOCK_HERTZ{S}", [900e6, 1800e6]),
    (f"DCGM_FI_DEV_GPU_UTIL_RATIO{S}", [0.4, 0.8]),
    (f"DCGM_FI_DEV_FB_USED_BYTES{S}", [10 * GIB, 20 * GIB]),
    (f"DCGM_FI_PROF_TENSOR_UTIL_RATIO{S}", [0.25, 0.5]),
]


def test_the_dashboard_of_dcgm_exporter(host, prometheus):
    busy_node(host)
    daemon = host.serve(metrics={"names": ["dcgm-classic", "dcgm-4.9"]})
    server = prometheus(job(daemon.address))
    eventually(lambda: server.query("DCGM_FI_PROF_TENSOR_UTIL_RATIO"), 40)
    for expr, expected in DCGM_DASHBOARD:
        assert sorted(value for _, value in server.query(expr)) == expected, expr
    counters = {name for name in server.api("label/__name__/values") if "ENERGY" in name}
    assert counters == {
        "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
        "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL",
    }
