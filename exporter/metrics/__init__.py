"""Snapshots as Prometheus metrics. Nothing outside this package imports prometheus_client."""
