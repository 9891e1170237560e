"""The one source of the rules, dashboards, manifests and reference tables: `make generate`."""
