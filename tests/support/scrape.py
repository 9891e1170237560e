from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    """Parsed metrics. Every scrape in every test is checked for duplicate series."""

    def __init__(self, text, parse=text_string_to_metric_families):
        self.text = text
        self.by_name = {}
        seen = set()
        for family in parse(text):
            for sample in family.samples:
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
