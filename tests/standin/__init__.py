"""A stand-in for NVIDIA's driver library, which a test can change while the daemon runs."""

from tests.standin.node import CRASH, DRIVERS, GIB, HANG, HANG_FOR_EVER, MIB, Mig, Node, slow

__all__ = ["CRASH", "DRIVERS", "GIB", "HANG", "HANG_FOR_EVER", "MIB", "Mig", "Node", "slow"]
