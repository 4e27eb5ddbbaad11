"""The fast path's run-time checks.

Checks with the same test and limit share one accumulator, such as a running maximum. It is compared
once, at the end of the chunk.
"""

import functools
import operator
from collections.abc import Sequence

from llvmlite import ir

from symloss.backends.cpu.code import Code, Variable, Word
from symloss.backends.cpu.simd import SIZES, WIDTHS, Lanes, Simd
from symloss.backends.llvm_printer import mangled
from symloss.ir.graph import Node, Type
from symloss.passes.runtime_checks import RuntimeCheck, Test

_EXTREMES = {Test.AT_MOST: "umax", Test.AT_LEAST: "smin", Test.ZERO_OR_AT_LEAST: "umin"}


class CheckWriter:
    def __init__(
        self, code: Code, avx512: bool, type: Type, checks: Sequence[RuntimeCheck]
    ) -> None:
        self._simd, self._type = Simd(code, WIDTHS[type], avx512), type
        self._integer = ir.IntType(8 * SIZES[type])
        self._running: dict[tuple[Test, float], Variable] = {}
        for _, test, limit in checks:
            self._running[test, limit] = code.variable(self._harmless(test, limit))

    def note(
        self, checks: Sequence[RuntimeCheck], known: dict[Node, ir.Value], lanes: Lanes
    ) -> None:
        for check in checks:
            self._note(check, known[check.node], lanes.mask)

    def _note(self, check: RuntimeCheck, value: ir.Value, mask: ir.Value) -> None:
        simd, builder, test = self._simd, self._simd.builder, check.test
        running = self._running[test, check.limit]
        parts = (simd.registers(x, self._type) for x in (value, mask))
        for part, selected in zip(*parts, strict=True):
            old = running.value
            if test is Test.HOLDS:
                new = builder.select(part, old, simd.constant(1, self._type))
            elif test in _EXTREMES:
                name = f"llvm.{_EXTREMES[test]}.{mangled(old.type)}"
                new = simd.call(name, old.type, old, self._ordered(test, part))
            else:
                new = builder.fadd(old, part)
            running.value = builder.select(selected, new, old)

    def any_failed(self, total: ir.Value) -> Word:
        """Whether a check has failed, or the total of the terms is not finite."""
        failures = [self._failed(*key, x.value) for key, x in self._running.items()]
        parts = self._simd.registers(total, self._type)
        failures += [self._failed(Test.FINITE, 0, x) for x in parts]
        return functools.reduce(operator.or_, map(self._simd.bits, failures)) != 0

    def _ordered(self, test: Test, value: ir.Value) -> ir.Value:
        """A float's bits as an integer. Where 0 is allowed, subtracting 1 wraps it to the top."""
        simd = self._simd
        bits = simd.builder.bitcast(value, simd.shaped(self._integer))
        wraps = test is Test.ZERO_OR_AT_LEAST
        return simd.builder.sub(bits, simd.literal(self._integer, 1)) if wraps else bits

    def _harmless(self, test: Test, limit: float) -> ir.Value:
        value = self._simd.constant(limit, self._type)
        return self._ordered(test, value) if test in _EXTREMES else value

    def _failed(self, test: Test, limit: float, running: ir.Value) -> ir.Value:
        builder, start = self._simd.builder, self._harmless(test, limit)
        if test in _EXTREMES:
            return builder.icmp_unsigned("!=", running, start)
        if test is Test.NUMBER:
            return builder.fcmp_unordered("uno", running, running)
        # x - x is 0 for a finite x, and NaN otherwise.
        zero = builder.fsub(running, running) if test is Test.FINITE else running
        return builder.fcmp_unordered("!=", zero, start)
