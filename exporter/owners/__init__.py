"""Finds out who runs each process and who was granted each device."""

from exporter.owners.host import HostOwners

__all__ = ["HostOwners"]
