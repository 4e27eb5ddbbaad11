"""Values outside their domains, which a device finds after the call has returned.

It leaves the first in a mailbox in host memory, where the host can look without waiting.
"""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import numpy as np

from symloss.errors import InputError
from symloss.runtime.cuda.elements import Element
from symloss.runtime.relations import Relation
from symloss.runtime.signature import LABEL, Array, Parameter
from symloss.runtime.validation import out_of_domain

MAILBOX = "[mailbox]"
# Its words. The record is the value's bits, K, the column, and the sample's indices from the last.
SITE, CLAIMS, RECORD = range(3)
# For a relation, the values that its message shows follow in float64.
SHOWN, MOST_SHOWN = RECORD + 3 + 64, 24
MAILBOX_WORDS = SHOWN + MOST_SHOWN


class Site(NamedTuple):
    """What the message needs besides the record."""

    loss: str
    argument: Array | Parameter | Relation
    element: Element
    ndim: int
    dtype: np.dtype


_SITES: dict[Site, int] = {}
_LOCK = threading.Lock()


def site_key(name: str) -> str:
    return f"{name} site"


def number_of(site: Site) -> int:
    """It is never 0, which stands for an empty mailbox."""
    with _LOCK:
        return _SITES.setdefault(site, len(_SITES) + 1)


def deliver(mailbox: Any) -> None:
    """Empty the mailbox, and raise the error that it held."""
    with _LOCK:
        number = mailbox[SITE]
        if not number:
            return
        bits, columns, column, *indices = mailbox[RECORD:]
        mailbox[SITE] = mailbox[CLAIMS] = 0
        loss, argument, element, ndim, dtype = list(_SITES)[number - 1]
    suffix = f"(in a call of {loss} on the GPU, whose results are NaN)"
    if isinstance(argument, Relation):
        shown = np.array(indices[-MOST_SHOWN:], np.int64).view(np.float64).astype(dtype)
        error = argument.violation(indices[:ndim][::-1], column, list(shown))
        raise InputError(f"{error} {suffix}")
    index = ([column] * argument.vector + indices)[:ndim]
    (value,) = element.decode(element.bits.encode(bits))
    rule = argument.domain.rule + f", where K = {columns}" * (argument.domain == LABEL)
    error = out_of_domain(argument.name, rule, value, tuple(reversed(index)), dtype)
    raise InputError(f"{error} {suffix}")
