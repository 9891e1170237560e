from functools import lru_cache

from prometheus_client.parser import text_string_to_metric_families


@lru_cache(maxsize=50_000)
def _series(type_line, series):
    """The parser is slow, and tests scrape the same series over and over."""
    (family,) = text_string_to_metric_families(f"{type_line}\n{series} 0\n")
    (sample,) = family.samples
    return sample


def _samples(text):
    type_line = ""
    for line in text.split("\n"):
        if line.startswith("# TYPE "):
            type_line = line
        elif line and not line.startswith("#"):
            series, _, value = line.rpartition(" ")
            sample = _series(type_line, series)
            yield sample._replace(labels=dict(sample.labels), value=float(value))


class Scrape:
    """Parsed metrics. Every scrape in every test is checked for duplicate series."""

    def __init__(self, text, parse=None):
        self.text = text
        self.by_name = {}
        seen = set()
        for sample in (s for f in parse(text) for s in f.samples) if parse else _samples(text):
            key = sample.name, frozenset(item for item in sample.labels.items() if item[1])
            assert key not in seen, f"duplicate series {key}"
            seen.add(key)
            self.by_name.setdefault(sample.name, []).append(sample)

    def all(self, name, /, **labels):
        return [
            sample
            for sample in self.by_name.get(name, ())
            if all(sample.labels.get(key) == str(value) for key, value in labels.items())
        ]

    def get(self, name, /, **labels):
        """The value of the one matching series, or None."""
        found = self.all(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def labels(self, name, /, **labels):
        found = self.all(name, **labels)
        assert len(found) == 1, found
        return found[0].labels

    def by(self, label, name, /, **labels):
        found = self.all(name, **labels)
        values = {sample.labels[label]: sample.value for sample in found}
        assert len(values) == len(found), found
        return values

    def total(self, name, /, **labels):
        return sum(sample.value for sample in self.all(name, **labels))

    def rise(self, before, name, /, **labels):
        return self.total(name, **labels) - before.total(name, **labels)

    def names(self, **labels):
        return {name for name in self.by_name if self.all(name, **labels)}
