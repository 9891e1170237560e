"""The same bill from stores, a real Prometheus and a real VictoriaMetrics."""

import json
import random
import signal
import time

import pytest
import yaml
from pytest import approx

from tests.standin import Mig
from tests.support import november
from tests.support.browser import chromium
from tests.support.certificates import Authority, hashed
from tests.support.host import Host, write
from tests.support.november import END, MIDNIGHT, START
from tests.support.prometheus import (
    Prometheus,
    VictoriaMetrics,
    backfill,
    free_port,
    job,
    series_text,
)
from tests.support.waiting import eventually


def report(host, *arguments):
    result = host.run("report", "--format=json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def held(bill):
    tenants = (row for row in bill["rows"] if row["kind"] == "tenant")
    return {row["namespace"] or row["account"]: row["held_hours"] for row in tenants}


def servers(host, has_store):
    """An HA pair has scraped the history. Both were away for the 25 minutes in which job 42 ran,
    and one for longer. With a store, the daemon of `a` came back under another address."""
    lines = []

    def scraped(node):
        moved = has_store and node.name == "a" and node.now > START + 1500
        for replica, back in (("one", 2400), ("two", 3000)):
            if not MIDNIGHT + 900 < node.now < MIDNIGHT + back:
                target = {"instance": "a2" if moved else node.name, "replica": replica}
                for name, labels, value in node.samples():
                    lines.append((series_text(name, labels | target), float(value), node.now))

    november.live(host.root, scraped, has_store)
    backfill(
        host.root / "prometheus",
        (f"{s} {v} {t}" for s, v, t in sorted(lines, key=lambda it: it[::2])),
    )
    victoria = host.stop_later(VictoriaMetrics(host.root / "victoria"))
    victoria.post(
        "api/v1/import/prometheus",
        "".join(f"{s} {v} {t * 1000:.0f}\n" for s, v, t in lines).encode(),
    )
    victoria.post("internal/force_flush")
    eventually(lambda: len(victoria.query("gpu_usage_gpus", time=END, nocache=1)) == 8)
    return [
        f"--prometheus={s.address}"
        for s in (host.stop_later(Prometheus(host.root / "prometheus", [])), victoria)
    ]


def test_a_months_end(host):
    write(host.root / "prices.yaml", november.PRICES + 'mig_hour: {"3g.15gb": 0.6}')
    sources = servers(host, has_store=True)
    whole = "--from=2026-11-30T23:00", "--to=2026-12-01T01:00", "--prices=prices.yaml"
    stored = report(host, *whole, "--state", *(host.root / node for node in "abc"))
    for source in sources:
        bill = report(host, source, *whole)
        assert held(bill) == approx(november.truth(START, END), rel=1e-6)
        assert bill["total"] == approx(stored["total"]) and bill["coverage"] == approx(
            stored["coverage"]
        )
        assert [gap["node"] for gap in bill["gaps"]] == ["a", "b"]
        months = [held(report(host, source, f"--month=2026-{month}")) for month in (11, 12)]
        assert {team: sum(m.get(team, 0) for m in months) for team in held(bill)} == approx(
            held(bill)
        )
        # `b` was away at midnight, so its four minutes before are seen, and billed, in December.
        assert months[0]["lab"] == approx(0.25 * 0.75) and months[0]["ml"] == approx(2 - 240 / 3600)
        by_label = report(host, source, "--by=label_team", '--match=replica="two"')
        assert {row["label_team"] for row in by_label["rows"]} == {"", "=vision<b>"}

        span = "--from=2026-11-30", "--to=2026-12-02"
        assert "1 of its 2 GPUs was never used" in host.run("job", "train", source, *span).stdout
        task = json.loads(host.run("job", "9_41", source, *span, "--format=json").stdout)
        assert (task["total"]["held_seconds"], task["total"]["peak_memory_bytes"]) == (900, 4 << 30)


def test_without_stores_only_the_daemons_gaps_are_missing(host):
    expected = november.truth(START, END)
    expected["ml"] -= (306 + 606) / 3600
    expected["web"] -= 606 * 4 / 7 / 3600
    for source in servers(host, has_store=False):
        assert held(report(host, source, "--from=2026-11-30", "--to=2026-12-02")) == approx(
            expected, rel=1e-6
        )


def test_real_daemons_that_are_stopped_and_killed(host, tmp_path):
    hosts, ports = [host, Host(tmp_path / "other")], [free_port(), free_port()]
    host.stop_later(type("Closing", (), {"stop": staticmethod(hosts[1].close)}))
    host.nvidia(), hosts[1].nvidia().gpus[1].partition(Mig(1, 3))

    def serve(n):
        paths = {"job_dir": str(hosts[n].jobs), "state_dir": str(hosts[n].state)}
        address = f"--web.listen-address=127.0.0.1:{ports[n]}"
        return hosts[n].serve(
            address, paths=paths, usage={"serve": True}, env={"NODE_NAME": f"n{n}"}
        )

    daemons, targets = [serve(0), serve(1)], [job(*(f"127.0.0.1:{port}" for port in ports))]
    scrapers = [
        host.stop_later(Prometheus(host.root / "prometheus", targets)),
        host.stop_later(VictoriaMetrics(host.root / "victoria", targets)),
    ]
    for scraper in scrapers:
        eventually(lambda scraper=scraper: len(scraper.query("gpu_usage_gpus", nocache=1)) == 2, 60)
    truth = {}

    def begin(n, device, account, share="1/1"):
        write(hosts[n].jobs / device, f"{len(truth)} user=ada account={account} share={share}\n")
        truth[account] = -time.time()

    def end(n, device, account, boards=1.0):
        (hosts[n].jobs / device).unlink()
        truth[account] = (truth[account] + time.time()) * boards

    begin(0, "0", "long"), begin(1, "1.1", "mig"), begin(1, "0", "slice", "1/4"), time.sleep(3)
    daemons[0].signal(signal.SIGKILL), daemons[1].stop(), time.sleep(3)
    daemons = [serve(0), serve(1)]
    for scraper in scrapers:
        scraper.stop()
    begin(0, "1", "short"), time.sleep(2), end(0, "1", "short"), end(1, "0", "slice", 1 / 4)
    time.sleep(2), end(0, "0", "long"), end(1, "1.1", "mig", 3 / 7), time.sleep(2)
    for scraper in scrapers:
        scraper.start()
    expected = {
        account: approx(seconds / 3600, rel=0.001, abs=1.2 / 3600)
        for account, seconds in truth.items()
    }
    since = f"--from={time.time() - 600:.0f}"
    for source in (
        ["--state", hosts[0].state, hosts[1].state],
        ["--url", *(daemon.address for daemon in daemons)],
        *([f"--prometheus={scraper.address}", since] for scraper in scrapers),
    ):

        def agrees(source=source):
            assert held(report(host, *source)) == expected, source
            return True

        eventually(agrees, 40, pause=1)


def test_a_server_behind_tls_and_a_password(host):
    web = {
        "tls_server_config": Authority(host.root).issue("server", "127.0.0.1"),
        "basic_auth_users": {"finance": hashed("s3cret")},
    }
    write(host.root / "web.yaml", yaml.safe_dump(web)), write(host.root / "password", "s3cret\n")
    write(host.root / "headers", "Authorization: Basic ZmluYW5jZTpzM2NyZXQ=\nX-Scope-OrgID: a\n")
    host.nvidia()
    paths = {"state_dir": str(host.state)}
    daemon = host.serve(
        "--web.config.file=web.yaml", ready=False, paths=paths, usage={"serve": True}
    )
    source = f"--url=https://{daemon.address}", "--ca-file=ca.crt"
    for login in (("--username=finance", "--password-file=password"), ("--header-file=headers",)):
        eventually(lambda login=login: report(host, *source, *login)["rows"], pause=0.5)
    assert "says 401" in host.run("report", *source, "--token-file=password").stderr
    assert "CERTIFICATE_VERIFY_FAILED" in host.run("report", source[0]).stderr


@pytest.mark.parametrize("width", [400, 1200])
def test_the_page_in_a_browser(host, width):
    write(host.root / "prices.yaml", november.PRICES)
    stores = [node.folder for node in november.live(host.root)]
    arguments = (
        "--format=html",
        "--prices=prices.yaml",
        "--by=namespace,label_team",
        "--state",
        *stores,
    )
    write(host.root / "bill.html", host.run("report", *arguments).stdout)
    with chromium() as browser:
        page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", requests.append)
        page.goto(f"file://{host.root}/bill.html")
        teams, idlers = (page.locator("table").nth(n).locator("tbody tr").first for n in (0, 1))
        cells = teams.locator("td").all_inner_texts()
        assert (cells[:3], cells[-2]) == (["ml", "=vision<b>", "4.000"], "9.60")
        assert idlers.locator("td").first.inner_text() == "ml/train"
        assert [day.bounding_box()["height"] > 0 for day in page.locator(".days .busy").all()] == [
            True
        ] * 2
        assert len(requests) == 1 and page.evaluate("document.documentElement.scrollWidth") <= width


def restarting_tenant(dice, labels, times, period):
    """Return its samples, and the hours by which they rise after `period`."""
    restarts = dice.sample(times[1:], dice.choice([0, 1, 1, 1, 2, 6]))
    lines, hours, since = [], {"held": 0.0, "busy": 0.0}, period - 999_999
    for now in times:
        is_first = now == times[0]  # of a run that began long before
        if is_first or now in restarts:
            is_set_back = since > period and dice.random() < 0.3
            since = since if is_first else since - 10 if is_set_back else now - 5
            rates = {"held": dice.choice([1, 30, 600]), "busy": dice.choice([0, 9, None])}
            rates = {name: rate for name, rate in rates.items() if rate is not None}
            values = {name: 200 * rate * is_first for name, rate in rates.items()}
        lines.append(f"gpu_usage_start_time_seconds{labels} {since} {now}")
        for name, rate in rates.items():
            values[name] += rate
            hours[name] += rate / 3600 * (now > period and not is_first)
            lines.append(f"gpu_usage_{name}_seconds_total{labels} {values[name]} {now}")
    return lines, hours


def test_any_pattern_of_restarts_is_billed_exactly(host):
    """Runs are short or long, slow or fast, and may lack busy time or follow a clock set back."""
    dice, lines, expected = random.Random(7), [], {}
    period, times = MIDNIGHT - 43200, range(MIDNIGHT - 86400 + 7, MIDNIGHT + 2 * 86400, 600)
    for team in (f"team-{n}" for n in range(120)):
        labels = f'{{instance="n{dice.randrange(9)}",model="H100",namespace="{team}"}}'
        seen = times[dice.choice([0, 0, 90]) :]
        own, expected[team] = restarting_tenant(dice, labels, seen, period)
        lines += own
    place = '{instance="n0",model="H100"}'
    lines += [f"gpu_usage_gpus{place} 8 {now}" for now in times]
    lines.sort(key=lambda line: line.split()[::2])
    backfill(host.root / "prometheus", lines)
    victoria = host.stop_later(VictoriaMetrics(host.root / "victoria"))
    victoria.post("api/v1/import/prometheus", "".join(f"{line}000\n" for line in lines).encode())
    victoria.post("internal/force_flush")
    held_now = {"expr": "gpu_usage_held_seconds_total", "time": times[-1], "nocache": 1}
    eventually(lambda: len(victoria.query(**held_now)) == len(expected))
    for server in (host.stop_later(Prometheus(host.root / "prometheus", [])), victoria):
        span = f"--from={period}", f"--to={times.stop}"
        rows = report(host, f"--prometheus={server.address}", *span)["rows"]
        billed = {row["namespace"]: row for row in rows if row["kind"] == "tenant"}
        for team, totals in expected.items():
            got = {name: billed[team][f"{name}_hours"] or 0 for name in totals}
            assert got == approx(totals), (type(server).__name__, team)
