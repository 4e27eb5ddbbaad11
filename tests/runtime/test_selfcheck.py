"""Planted faults between a program and its machine code: each is caught, and none is cached."""

import functools
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from llvmlite import ir

import symloss_kernels
from symloss.backends import cpu, llvm_printer
from symloss.backends.cpu import (
    block,
    compile,
    converters,
    entry,
    launch,
    planning,
    simd,
    task_loop,
)
from symloss.backends.cpu.reading import Reading
from symloss.backends.cpu.row_loops import Direction, direction_for
from symloss.backends.cpu.selfcheck.blocks import BlockCheck
from symloss.errors import SelfCheckError
from symloss.functions import log
from symloss.ir import ops
from symloss.ir import signature as s
from symloss.ir.graph import Type, constant
from symloss.ir.methods import METHODS
from symloss.ir.ops import not_huge, where
from symloss.ir.signature import Array
from symloss.passes import program, scaling
from symloss.passes.fast_path import fast_path
from symloss.passes.runtime_checks import Test as Kind
from symloss.runtime import kernel


class Compiler:
    """Forgets what is compiled, but for the entry points."""

    def __init__(self, patch, folder):
        self.patch, self.folder, self.latest = patch, folder / "machine-code", []
        self.before = lambda prefix, patch: None
        cpu.entry_points()
        patch.setenv("SYMLOSS_CACHE_DIR", str(folder))
        patch.setattr(compile, "_LOADED", {})
        patch.setattr(planning, "_NEEDS", defaultdict(int))
        patch.setattr(kernel, "_routes", kernel._routes.__wrapped__)
        for module in (block, converters):
            patch.setattr(module, "compiled", functools.cache(module.compiled.__wrapped__))
        machine_code = compile._machine_code

        def recorded(write, prefix):
            self.latest.append(prefix.split("_")[1])
            with pytest.MonkeyPatch.context() as inside:
                self.before(prefix, inside)
                return machine_code(write, prefix)

        patch.setattr(compile, "_machine_code", recorded)

    def forget_entry_points(self):
        self.patch.setattr(cpu, "entry_points", functools.cache(entry.entry_points.__wrapped__))

    def kept(self):
        return {x.name[:16] for x in self.folder.glob("*")} | {x[:16] for x in compile._LOADED}


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    return Compiler(monkeypatch, tmp_path)


def generated(name):
    return kernel.Kernel(getattr(symloss_kernels, name).formula)


def wrap(patch, owner, name, change):
    """`change` gets the right result, then the arguments."""
    right = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **options: change(right(*args, **options), *args))


def in_fast_path(change):
    return lambda patch: patch.setattr(planning, "fast_path", lambda x: change(fast_path(x)))


def wrong_product(patch, by=1 + 2**-20):
    """Every product and quotient of the module is off in its last digits."""
    multiply = ir.IRBuilder.fmul

    def scaled(result, builder, *operands):
        return multiply(builder, result, ir.Constant(result.type, by))

    for name in ("fmul", "fdiv"):
        wrap(patch, ir.IRBuilder, name, scaled)


def wrong_conversion(patch):
    def doubled(value, printer, bits, source, target):
        return (printer.builder.add if target.kind == "i" else printer.builder.fadd)(value, value)

    wrap(patch, converters, "converted", doubled)


def unfused(patch):
    right = llvm_printer.LlvmPrinter._operation

    def operation(self, node, args):
        if node.op.name == "fma":
            return self.builder.fadd(self.builder.fmul(*args[:2]), args[2])
        return right(self, node, args)

    patch.setattr(llvm_printer.LlvmPrinter, "_operation", operation)


def wrong_only_without_weights(patch):
    def doubled(totals, writer, group, old, loop):
        is_plain = loop is block._Loop.PLAIN
        return [writer.simd.builder.fadd(x, x) for x in totals] if is_plain else totals

    wrap(patch, block._BlockWriter, "_finish", doubled)


def elementwise():
    generated("bce_with_logits").value_and_grad(np.zeros(3), np.ones(3))


def rows():
    generated("cross_entropy").value_and_grad(np.zeros((2, 300)), np.zeros(2, int))


IN_KERNELS = {
    "doubled value in the fast path": (
        elementwise,
        in_fast_path(lambda x: replace(x, term=x.term * 2)),
    ),
    "fast gradient off by an ulp": (
        rows,
        in_fast_path(lambda x: replace(x, derivatives=(x.derivatives[0] * (1 + 2**-52),))),
    ),
    "fast path that does not check its domains": (
        elementwise,
        in_fast_path(
            lambda x: replace(x, checks=tuple(w for w in x.checks if w.test is not Kind.AT_MOST))
        ),
    ),
    "weight squared": (
        elementwise,
        lambda patch: wrap(patch, program, "_weight", lambda weight, *_: weight * weight),
    ),
    "weight left out of the gradient": (
        elementwise,
        lambda patch: patch.setattr(program, "fma", lambda node, factor, zero: node),
    ),
    "ignored label counted": (
        rows,
        lambda patch: patch.setattr(program, "_ignored", lambda *_: constant(False, Type.BOOL)),
    ),
    "mean's scale left out of the gradient": (
        elementwise,
        lambda patch: patch.setattr(program, "DERIVATIVE_SCALE", program.VALUE_SCALE),
    ),
    "wrong loop for calls without weights": (elementwise, wrong_only_without_weights),
    "fma printed unfused": (elementwise, unfused),
    "strict comparison": (
        lambda: generated("hinge").grad(np.full(3, np.nan), np.ones(3)),
        lambda patch: patch.setitem(vars(ops.less_equal), "llvm", ops.less.llvm),
    ),
    "lanes merged twice": (
        rows,
        lambda patch: patch.setattr(
            simd.Simd, "unzip", lambda self, a, b, _: self.shuffle(a, b, range(0, 16, 2))
        ),
    ),
}


@pytest.mark.parametrize("fault", IN_KERNELS)
def test_a_fault_in_a_kernel_is_caught(compiler, monkeypatch, fault):
    call, plant = IN_KERNELS[fault]
    plant(monkeypatch)
    for _ in range(2):
        with pytest.raises(SelfCheckError, match="neither used nor cached"):
            call()
    # Faults in the program are found before anything is compiled.
    assert not compiler.kept() & set(compiler.latest[-1:])


def without_prescale(right, *arguments):
    return right[0]._replace(prescale=1.0), right[1]


IN_THE_DRIVER = {
    "mean divided by one too many": lambda patch: wrap(
        patch,
        launch.Completion,
        "_count",
        lambda count, self: self.builder.fadd(count, count.type(1)),
    ),
    "weighted mean divided by the count": lambda patch: patch.setattr(
        planning.Plan,
        "_divisor",
        lambda self: launch.Divisor.COUNT if self.reduction == "mean" else launch.Divisor.ONE,
    ),
    "tiny weights not scaled up": lambda patch: patch.setattr(
        planning, "mean_scales", lambda *x: without_prescale(scaling.mean_scales(*x))
    ),
    "only the last chunk summed": lambda patch: patch.setattr(
        task_loop.Total, "add", lambda self, x: setattr(self._sum, "value", x)
    ),
}


@pytest.mark.parametrize("fault", IN_THE_DRIVER)
def test_a_fault_in_the_driver_is_caught(compiler, monkeypatch, fault):
    compiler.forget_entry_points()
    IN_THE_DRIVER[fault](monkeypatch)
    with pytest.raises(SelfCheckError, match="the driver's"):
        elementwise()
    assert compiler.latest[0] not in compiler.kept()


def test_a_wrong_product_in_the_entry_points(compiler):
    compiler.forget_entry_points()
    compiler.before = lambda prefix, patch: len(compiler.latest) == 1 and wrong_product(patch)
    with pytest.raises(SelfCheckError, match="the driver's"):
        elementwise()
    assert compiler.latest[0] not in compiler.kept()


@pytest.mark.slow
def test_a_wrong_product_in_each_module_of_a_generated_kernel(compiler):
    """Each module is faulty when it is first compiled, and sound the second time."""
    planted, writers = [], set()
    write = block._write

    def plant(prefix, patch):
        if prefix not in planted:
            planted.append(prefix)
            wrong_product(patch)
            wrong_conversion(patch)

    def noted(program, reading, *rest):
        writers.add((program, reading.direction))
        write(program, reading, *rest)

    compiler.before = plant
    compiler.patch.setattr(block, "_write", noted)
    loss = generated("softmax_focal")
    rng = np.random.default_rng(0)
    logits, label = rng.normal(size=(40, 200)).astype(np.float32), rng.integers(3, size=40)
    special = np.float32([[np.nan, 0, 0], [0, -40, -40], [0, 95, 95]])
    versions = loss._routes["value_and_grad"].versions(Type.FLOAT32).all
    calls = [
        lambda: loss.value_and_grad(logits, label),
        lambda: loss.value_and_grad(np.asfortranarray(logits), label),
        lambda: loss.value_and_grad(special, np.int8([0, 0, 1]), sample_weight=[1, 2, 3]),
        # As the first sample that needs more precision would.
        lambda: block.compiled(versions[-1].wide, Reading(Direction.ACROSS)),
    ]
    caught = 0
    while calls:
        try:
            calls[0]()
            calls.pop(0)
        except SelfCheckError:
            caught += 1
            assert len(compiler.kept()) < len(planted)
    assert caught == len(planted) == len(compiler.kept())
    programs = {x for x, _ in writers}
    assert all({fast_path(x.program), x.denominator} <= programs for x in versions)
    assert {versions[-1].program, versions[-1].wide} <= programs
    assert len({direction for _, direction in writers}) == 3


@pytest.mark.parametrize("name", symloss_kernels.__all__)
def test_the_samples_exercise_the_fast_path(name):
    formula = getattr(symloss_kernels, name).formula
    fast = fast_path(program.method_program(formula, METHODS["value_and_grad"], Type.FLOAT32))
    for trial in BlockCheck(fast, Reading(direction_for(fast, 1000))).trials:
        right = trial.right
        # Half of the cut points that are drawn fall, and give no probability.
        least = 4 if name == "ordered_logit" else 8
        assert (right.telling & ~right.flag).sum() >= least or fast.always_wide
        assert len(np.unique(right.results[0][right.telling])) >= 4 or fast.always_wide


def test_a_fast_path_that_cannot_be_checked_never_runs(compiler, make_kernel):
    def value(x):
        return where(abs(x - 12345) < 1e-3, not_huge(x) * 2, np.inf)

    functions = [value, *[lambda *inputs: [0]] * 3]
    in_fast_path(lambda x: replace(x, term=x.term * 3))(compiler.patch)
    assert (
        make_kernel("needle", [Array("x", s.REAL)], (), functions).value_and_grad(12345)[0] == 24690
    )


def test_code_that_gives_only_nan_proves_nothing(make_kernel):
    functions = [lambda x: log(-1 - x * x), *[lambda *inputs: [0]] * 3]
    with pytest.raises(SelfCheckError, match="finite at none of the values tried"):
        make_kernel("nowhere", [Array("x", s.REAL)], (), functions)(1.0)


def test_the_check_needs_no_sympy_and_a_warm_start_no_check(square, in_new_process, tmp_path):
    script = """
        assert kernel([3], [1]) == 4 and "sympy" not in sys.modules
        print("symloss.backends.selfcheck.expected" in sys.modules)
    """
    environment = {"SYMLOSS_CACHE_DIR": str(tmp_path)}
    assert [in_new_process(script, environment, kernel=square) for _ in range(2)] == [
        "True",
        "False",
    ]
