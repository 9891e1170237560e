"""Three nodes, from 23:00 UTC on 30 November 2026 to 01:00 on 1 December."""

from tests.support.history import A100, H100, Job, Node

MIDNIGHT = 1_796_083_200
START, END = MIDNIGHT - 3600, MIDNIGHT + 3600
PRICES = 'currency: EUR\ngpu_hour: {"*H100*": 2.40, "*A100*": 1.10}\n'


def jobs():
    """By node. Each starts and ends on a poll."""
    short = [Job(f"ci-{n}", START + 600 * n + 60, START + 600 * n + 66, 1, "ci") for n in range(11)]
    return {
        "a": [Job("train-0", START, END, controller="train", label="=vision<b>"), *short],
        "b": [
            Job("train-1", START, END, controller="train", label="=vision<b>", load=0),
            Job("infer", START + 600, MIDNIGHT + 600, 1, "web", mig=3),
            Job("embed", MIDNIGHT - 300, END, 1, "web", mig=1, load=0),
        ],
        "c": [
            Job("41", START + 900, MIDNIGHT + 900, account="lab", fraction=0.25),
            Job("42", MIDNIGHT + 1200, MIDNIGHT + 1500, account="bio", fraction=0.5),
        ],
    }


def live(folder, scraped=lambda node: None, has_store=True):
    """`a` is killed and away for five minutes, and `b` is stopped for ten across midnight. The
    second GPU of `c` is lost for the last half hour."""
    models = {"a": [H100, H100], "b": [H100, A100], "c": [A100, A100]}
    nodes = [
        Node(folder, n, models[n], own, START - 6, has_store, 6.0).start()
        for n, own in jobs().items()
    ]
    a, b, c = nodes
    events = {
        START + 1296: a.kill,
        START + 1596: a.start,
        MIDNIGHT - 240: b.stop,
        MIDNIGHT + 360: b.start,
        END - 1800: lambda: c.lost.add(1),
    }
    for node in nodes:
        node.run(6)
    while a.now < END:
        for node in nodes:
            node.run(12, commit_every=12)
            scraped(node)
        events.get(a.now, lambda: None)()
    return nodes


def truth(start, end):
    """Held hours by team."""
    hours = {}
    for job in (job for own in jobs().values() for job in own):
        team = job.account or job.team
        hours[team] = hours.get(team, 0) + job.held(start, end) / 3600
    return {team: held for team, held in hours.items() if held}
