"""Running a job on another library's OpenMP threads.

OpenMP waits for every member, even one that has lost its core to another process. After such a
stall, calls use symloss's own pool for a while, which never waits for a thread that has not begun.
"""

from llvmlite import ir

from symloss.backends.cpu.code import INT, VOID, WORD, Code, Record, Word
from symloss.backends.cpu.records import Job, Share
from symloss.system.float_mode import ENVIRONMENT_WORDS

_CLOCK_MONOTONIC = 1
# The index in `threads.POOL` of the time until which OpenMP is avoided.
_SHUNNED_UNTIL = 2
_STALL_NANOSECONDS = 250_000
# OpenMP is avoided for this many times a stall's length, which bounds the share of time lost.
_SHUNNING_FACTOR = 32


def is_ready(code: Code, pool: Word, job: Record) -> Word:
    ready = code.variable(job.team_size != 0)
    with code.when(ready.value):
        ready.value = _now(code, job) >= pool[_SHUNNED_UNTIL]
    return ready.value


def write_member(module: ir.Module, prefix: str, work: Code) -> Code:
    """The body of the parallel region. It works in the caller's floating-point mode."""
    code = Code(module, prefix + "member", 1, VOID)
    share = Record(Share, code.arguments[0])
    job, own_environment = Record(Job, share.job), code.words(ENVIRONMENT_WORDS)
    number = code.call(job.member_number, result=INT)
    seat = Word(code, code.builder.zext(number.value, WORD))
    start = _now(code, job)
    with code.when(seat < job.threads):
        code.call("fegetenv", own_environment, result=INT)
        code.call("fesetenv", share.environment, result=INT)
        code.call(work, code.arguments[0], seat)
        code.call("fesetenv", own_environment, result=INT)
    with code.when(seat == 0):
        share.worked = _now(code, job) - start
    code.leave()
    return code


def work_together(code: Code, pool: Word, member: Code, address: Word) -> None:
    """Run a parallel region of the team's full size, as a smaller one would end spare threads."""
    share = Record(Share, address)
    job = Record(Job, share.job)
    size, start = code.builder.trunc(job.team_size.value, INT), _now(code, job)
    code.call(job.parallel, code.address_of(member.function), address, size, INT(0), result=VOID)
    now = _now(code, job)
    waited = now - start - share.worked
    with code.when(waited > _STALL_NANOSECONDS):
        pool[_SHUNNED_UNTIL] = now + waited * _SHUNNING_FACTOR


def _now(code: Code, job: Record) -> Word:
    time = code.words(2)
    code.call(job.clock, INT(_CLOCK_MONOTONIC), time, result=INT)
    return time[0] * 10**9 + time[1]
