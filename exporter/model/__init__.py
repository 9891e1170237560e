"""The frozen values that the other packages exchange.

Everything is in base units, and ratios run from 0 to 1. `None`, or a missing key, means unknown.
"""
