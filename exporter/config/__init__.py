"""File, environment and flags become one frozen `Config`."""

from exporter.config.loader import load
from exporter.config.schema import Config
from exporter.config.values import ConfigError

__all__ = ["Config", "ConfigError", "load"]
