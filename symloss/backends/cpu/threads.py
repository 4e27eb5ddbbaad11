"""Worker threads that run machine code only, so they need no GIL and cannot delay an exit.

Each has a mailbox. A caller posts its job to those that are free, starts on it at once, and takes
it back from any worker that has not begun by the time no task is left.
"""

import ctypes
import os
import sys

from llvmlite import ir

from symloss.backends.cpu.code import INT, VOID, Code, Record, Word
from symloss.backends.cpu.records import MAX_THREADS, Share
from symloss.system.internals import immortal

# A mailbox holds a state, a lock to sleep on, and the thread's number (its seat). The state is
# idle, busy, asleep, or the address of a posted `Share`.
_STATE, _LOCK, _SEAT = range(3)
_IDLE, _BUSY, _ASLEEP = range(3)
_MAILBOX_BYTES = 128
# Workers and callers spin for some 100 microseconds before they sleep. An idle worker yields its
# core at each poll. A caller does not, as another process would then keep it for a time slice.
_WORKER_POLLS = 300
_CALLER_POLLS = 200_000
_NAP_MICROSECONDS = 20
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

# The pool's first words are the number of workers, a held lock for timed sleeps, the time until
# which OpenMP is avoided, and whether a caller is starting workers. The mailboxes follow.
_GROWING = 3
POOL = immortal((ctypes.c_int64 * (MAX_THREADS * _MAILBOX_BYTES // 8))())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: ctypes.memset(POOL, 0, _MAILBOX_BYTES))


def write_worker(module: ir.Module, prefix: str) -> Code:
    code = Code(module, prefix + "worker", 1, VOID)
    (mailbox,) = code.arguments
    polls = code.variable(0)
    with code.repeat(lambda: mailbox != 0):
        state = mailbox.atomic_load()
        with code.either(state == _IDLE) as (idle, posted):
            with idle:
                code.call(_YIELD, result=INT)
                polls.value += 1
                with (
                    code.when(polls.value > _WORKER_POLLS),
                    code.when(mailbox.exchange(_IDLE, _ASLEEP)),
                ):
                    code.call("PyThread_acquire_lock", mailbox[_LOCK], INT(1), result=INT)
                    polls.value = 0
            with posted, code.when(mailbox.exchange(state, _BUSY)):
                share = Record(Share, state)
                code.call("fesetenv", share.environment, result=INT)
                code.call(share.work, state, mailbox[_SEAT], result=VOID)
                mailbox.atomic("xchg", _IDLE)
                # The share is on the caller's stack, and gone after this.
                share.place("finished").atomic("add", 1)
                polls.value = 0
    code.leave()
    return code


def start_workers(code: Code, pool: Word, worker: Code, threads: Word) -> Word:
    """Grow the pool to `threads`. Returns how many can be used: fewer if the system refuses.

    Without a GIL another caller may be growing it, and then this one uses the existing threads.
    """
    growing = pool + 8 * _GROWING
    with code.when(pool.atomic_load() + 1 < threads), code.when(growing.exchange(0, 1)):
        with code.loop(pool[0] + 1, threads) as seat, code.when(pool[0] + 1 == seat):
            with code.when(seat == 1):
                pool[_LOCK] = _held_lock(code)
            mailbox = pool + seat * _MAILBOX_BYTES
            mailbox[_STATE], mailbox[_LOCK], mailbox[_SEAT] = _IDLE, _held_lock(code), seat
            start = code.address_of(worker.function)
            with code.when(code.call("PyThread_start_new_thread", start, mailbox) != -1):
                pool.atomic("xchg", seat)
        growing.atomic("xchg", 0)
    return (pool.atomic_load() + 1).at_most(threads)


def _held_lock(code: Code) -> Word:
    lock = code.call("PyThread_allocate_lock")
    code.call("PyThread_acquire_lock", lock, INT(1), result=INT)
    return lock


def work_together(code: Code, pool: Word, address: Word, seats: Word) -> None:
    share = Record(Share, address)
    share.finished = 0
    posted = code.words(MAX_THREADS)
    with code.loop(1, seats) as seat:
        mailbox = pool + seat * _MAILBOX_BYTES
        posted[seat] = mailbox.exchange(_IDLE, address).choose(1, 0)
        with code.when(posted[seat] == 0), code.when(mailbox.exchange(_ASLEEP, address)):
            code.call("PyThread_release_lock", mailbox[_LOCK], result=VOID)
            posted[seat] = 1
    code.call(share.work, address, 0, result=VOID)

    joined, polls = code.variable(0), code.variable(0)
    with code.loop(1, seats) as seat, code.when(posted[seat] != 0):
        joined.value += (pool + seat * _MAILBOX_BYTES).exchange(address, _IDLE).choose(0, 1)
    with code.repeat(lambda: share.place("finished").atomic_load() < joined.value):
        polls.value += 1
        # A worker may have lost its core in the middle of a task. Sleeping offers it this one.
        with code.when(polls.value > _CALLER_POLLS):
            arguments = pool[_LOCK], _NAP_MICROSECONDS, INT(0)
            code.call("PyThread_acquire_lock_timed", *arguments, result=INT)
