"""The mathematical functions that formulas may call."""

from symloss.runtime.functions.registry import FUNCTIONS as FUNCTIONS
