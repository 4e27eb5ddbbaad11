"""Pickles of format 1 name these classes here."""

from symloss.ir.signature import Array, Domain, Parameter, Signature

__all__ = ["Array", "Domain", "Parameter", "Signature"]
