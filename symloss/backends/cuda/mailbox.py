"""Errors for invalid values, which a device finds after the call has returned.

The device writes the first one to a mailbox in host memory, which the host reads without waiting.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from symloss.backends.cuda.elements import ElementType
from symloss.calls.invalid_values import Check
from symloss.errors import InputError

MAILBOX = "[mailbox]"
# The mailbox's 64-bit words: the number of a `Site`; a counter that lets only one kernel write;
# K, the column and the sample's indices from the last axis on; and the values for the message.
SITE, LOCK, PLACE = range(3)
VALUES, MOST_VALUES = PLACE + 2 + 64, 24
MAILBOX_WORDS = VALUES + MOST_VALUES


class Site(NamedTuple):
    """What the host knows of an error before it happens."""

    loss: str
    check: Check
    # The type of the values in the mailbox.
    element: ElementType
    # The number of axes of the call's samples, and its working dtype.
    rank: int
    dtype: np.dtype


_SITES: dict[Site, int] = {}
_MUTEX = threading.Lock()


def site_key(name: str) -> str:
    return f"{name} site"


def number_of(site: Site) -> int:
    """A number that is never 0, since 0 stands for an empty mailbox."""
    with _MUTEX:
        return _SITES.setdefault(site, len(_SITES) + 1)


def deliver(mailbox: Any) -> None:
    """Empty the mailbox, and raise the error that it held."""
    with _MUTEX:
        number = mailbox[SITE]
        if not number:
            return
        (columns, column, *indices), bits = mailbox[PLACE:VALUES], mailbox[VALUES:]
        mailbox[SITE] = mailbox[LOCK] = 0
        loss, check, element, rank, dtype = list(_SITES)[number - 1]
    values = element.decode(element.bits.encode(bits[: max(len(check.shown), 1)]))
    values = values.astype(dtype) if check.shown else values
    error = check.error(indices[:rank][::-1], column, list(values), columns, dtype)
    raise InputError(f"{error} (in a call of {loss} on the GPU, whose results are NaN)")
