"""The Numba function that `kernel.jit` returns."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic, overload

from symloss.backends.cpu.code import WORD
from symloss.backends.cpu.jit.inline import Inline, keep
from symloss.backends.cpu.jit.loops import MARK
from symloss.backends.cpu.jit.runner import Runner, Step, spilled, write_call
from symloss.backends.cpu.jit.sink import new_sink, raise_from
from symloss.backends.versions import Versions
from symloss.calls import argument_checks
from symloss.calls.argument_checks import Call, checked_parameter
from symloss.calls.float32_range import underflows
from symloss.errors import AccuracyError, InputError
from symloss.ir.graph import Type
from symloss.ir.methods import Method
from symloss.ir.signature import LABEL, Array, Parameter, Signature
from symloss.passes.fast_path import fast_path
from symloss.passes.validation import WEIGHT
from symloss.system.cache import BUILDING
from symloss.system.float_mode import default_float_mode
from symloss.system.internals import require

_TEMPLATE = """\
def {_}deferred({_}sink, {names}):
    return {_}compute({_}sink, ({arrays},){vector})

def {method}({names}):
    {_}sink = {_}new_sink()
    {_}results = {_}deferred({_}sink, {names})
    {_}raise_from({_}sink)
    return {_}results
"""
# Left unsaid, `fastmath` would be inherited from the first caller.
_OPTIONS: dict[str, Any] = {"nopython": True, "fastmath": False, "forceinline": True}
_NUMBERS = (types.Float, types.Integer, types.Boolean)
_FUNCTIONS: dict[Any, SampleFunction] = {}
_inline = functools.cache(Inline)


class SampleFunction(CPUDispatcher):
    # For an elementwise loss, the same function with a sink as its first argument, for errors.
    deferred: CPUDispatcher | None = None
    # Makes it again, as its addresses mean nothing in another process.
    remake: Callable[[], Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.remake, ()


@default_float_mode()
def sample_function(
    signature: Signature,
    method: Method,
    versions: Callable[[Type], Versions],
    parameters: Mapping[str, Any],
) -> SampleFunction:
    """All graphs are built here: while it types a call, Numba holds a lock that builds wait for."""
    wide = _call_with(signature, method, parameters, np.dtype(np.float64))
    vectors = [wide.arrays[x.name].tobytes() for x in signature.parameters if x.name in wide.arrays]
    key = versions, *wide.numbers.items(), wide.ignored, *vectors
    with BUILDING:
        if key not in _FUNCTIONS:
            variants = {8: _Variant(versions(Type.FLOAT64), wide)}
            # Where float32 will not do, its samples are computed in float64.
            with contextlib.suppress(InputError, AccuracyError):
                narrow = _call_with(signature, method, parameters, np.dtype(np.float32))
                values = (
                    wide.arrays.get(x.name, wide.numbers.get(x.name, 0))
                    for x in signature.parameters
                )
                if not any(np.any(underflows(x)) for x in values):
                    variants[4] = _Variant(versions(Type.FLOAT32), narrow)
            _FUNCTIONS[key] = _dispatcher(signature, method, variants)
        return _FUNCTIONS[key]


def _call_with(
    signature: Signature, method: Method, parameters: Mapping[str, Any], dtype: np.dtype
) -> Call:
    """A call on one sample of zeros, whose parameters are checked and copied."""
    values = [parameters[x.name] for x in signature.parameters]
    declared = method.arrays(signature)
    given = [*[0] * len(declared), *values, "none", None, None, None]
    converted = argument_checks.convert(signature, method, given)
    columns = next((x.size for x in converted[len(declared) :] if isinstance(x, np.ndarray)), 1)
    converted[: len(declared)] = (np.zeros((columns,) * x.vector, dtype) for x in declared)
    call = Call.of(signature, method, converted)
    for x in signature.parameters:
        if x.name in call.arrays:
            call.arrays[x.name] = checked_parameter(x, call.arrays[x.name], dtype)
    return call


def _dispatcher(
    signature: Signature, method: Method, variants: dict[int, _Variant]
) -> SampleFunction:
    declared = method.arrays(signature)

    def variant_for(given: Sequence[Any]) -> _Variant:
        if len(given) != len(declared):
            raise TypingError(f"`vector` takes a tuple with a part for each of {signature.wrt}")
        elements = map(_element_type, declared, given)
        counted = [x for x, array in zip(elements, declared, strict=True) if array.domain != LABEL]
        size = max((x.bitwidth // 8 for x in counted if isinstance(x, types.Float)), default=8)
        return variants.get(size, variants[8])

    def compute(sink: Any, sample: Any) -> None:
        """Only Numba calls it."""

    @overload(compute, jit_options={"fastmath": False, "forceinline": True}, strict=False)
    def typed(sink: Any, sample: Any) -> Any:
        return variant_for(sample).implementation(sample)

    arrays = [x.name for x in signature.arrays]
    # Names that start with this are longer than any of the user's.
    hidden = "_" * max(map(len, arrays))
    vector = " + vector" if len(signature.wrt) > 1 else " + (vector,)"
    source = _TEMPLATE.format(
        _=hidden,
        method=method.name,
        names=", ".join(arrays + ["vector"] * method.takes_vector),
        arrays=", ".join(arrays),
        vector=vector * method.takes_vector,
    )
    helpers = {"compute": compute, "new_sink": new_sink, "raise_from": raise_from}
    namespace: dict[str, Any] = {hidden + name: x for name, x in helpers.items()}
    namespace["__name__"] = __name__
    exec(source, namespace)
    deferred = namespace[f"{hidden}deferred"] = numba.jit(
        namespace[f"{hidden}deferred"], **_OPTIONS
    )
    namespace[method.name].__doc__ = f"{method.summary} Of one sample of {signature.name}."
    function = SampleFunction(namespace[method.name], targetoptions=dict(_OPTIONS))
    function.deferred = None if signature.has_rows else deferred
    return function


def _element_type(array: Array, type: Any) -> Any:
    is_row = isinstance(type, types.Array) and type.ndim == 1
    element = types.unliteral(type.dtype if is_row else type)
    if is_row != array.vector or not isinstance(element, _NUMBERS):
        takes = "a 1-D array of real numbers" if array.vector else "one real number"
        raise TypingError(f"`{array.name}` takes {takes} for each sample, not {type}")
    return element


class _Variant:
    """The function in one dtype."""

    def __init__(self, versions: Versions, call: Call) -> None:
        self.call, self.runner = call, Runner(versions.choose(call), call)
        self.program = self.runner.version.program
        self.inline = None if call.signature.has_rows else _inline(fast_path(self.program))
        self.float = numba.from_dtype(call.dtype)
        self.prefix = f"symloss_jit_{self.runner.site:x}_"
        self._library: Any = None

    def implementation(self, given: Sequence[Any]) -> Callable[..., Any]:
        """Python source for Numba, which makes a sample's operands and packs its results."""
        call, outputs = self.call, self.runner.outputs
        namespace = {"np": np, "InputError": InputError, "dtype": call.dtype.type}
        declared = call.method.arrays(call.signature)
        lines, operands = [], {x.name: f"sample[{i}]" for i, x in enumerate(declared)}

        def demand(test: str, message: str) -> None:
            lines.append(f"if not ({test}): raise InputError({message!r})")

        first, *_ = (*(x.name for x in declared if x.vector), None)
        lines.append(f"columns = len({operands[first]})" if first else "columns = 1")
        if first:
            demand("columns", f"`{first}` is empty, but a row needs at least one element")
        for parameter in call.signature.parameters:
            if parameter.vector and parameter.name in call.arrays:
                operands[parameter.name] = name = f"parameter{len(operands)}"
                namespace[name] = call.arrays[parameter.name]
                demand(f"len({name}) == columns", _unequal(parameter, first))
            elif parameter.vector:
                namespace[name := f"parameter{len(operands)}"] = call.numbers[parameter.name]
                operands[parameter.name] = f"np.full(columns, {name}, dtype)"
        for array, type in zip(declared, given, strict=True):
            x = operands[array.name]
            if array.vector:
                demand(f"len({x}) == columns", _unequal(array, first))
                is_ready = type.dtype == self.float and type.layout == "C"
                operands[array.name] = x if is_ready else f"{x}.astype(dtype)"
            elif array.domain == LABEL:
                demand(f"np.int64({x}) == {x}", f"`{array.name}` takes {LABEL.rule}")
                operands[array.name] = f"np.int64({x})"
            else:
                operands[array.name] = f"dtype({x})"
        inputs = "".join(f"{operands[x.name]}, " for x in self.program.arrays if x != WEIGHT)
        rows = {f"row{i}": x for i, x in enumerate(outputs) if x.vector}
        lines += (f"{name} = np.empty(columns, dtype)" for name in rows)
        lines.append(
            f"numbers = run(sink, columns, ({inputs}), ({''.join(x + ',' for x in rows)}))"
        )
        results = [f"row{i}" if x.vector else f"numbers[{i}]" for i, x in enumerate(outputs)]
        packed = call.method.pack(results, len(call.signature.wrt))
        lines.append(f"return {packed}".replace("'", ""))
        namespace["run"] = self._run
        exec("def compute(sink, sample):\n    " + "\n    ".join(lines), namespace)
        return namespace["compute"]  # type: ignore[return-value]

    @functools.cached_property
    def _run(self) -> Any:
        """`run(sink, columns, inputs, rows)` fills the rows, and returns the other results."""

        @intrinsic
        def run(typing: Any, sink: Any, columns: Any, inputs: Any, rows: Any) -> Any:
            returned = types.UniTuple(self.float, len(self.runner.outputs))
            return returned(types.intp, types.intp, inputs, rows), self._write

        return run

    def _write(self, context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        sink, columns, *tuples = arguments
        inputs, rows = (
            [
                context.make_array(type)(context, builder, x).data
                if isinstance(type, types.Array)
                else x
                for type, x in zip(tuple_type, cgutils.unpack_tuple(builder, values), strict=True)
            ]
            for tuple_type, values in zip(signature.args[2:], tuples, strict=True)
        )
        context.add_linking_libs([self._library_in(context)])
        site, scalar = WORD(self.runner.site), context.get_value_type(self.float)
        outputs = self.runner.outputs
        if self.inline:
            name = self.prefix + "sample"
            sample = cgutils.get_or_insert_function(builder.module, self.inline.signature, name)
            returned = builder.call(
                sample, [site, sink, *inputs, *map(scalar, self.runner.numbers)]
            )
            numbers = [builder.extract_value(returned, i) for i in range(len(outputs))]
        else:
            pointers = [
                x if array.vector else spilled(builder, x)
                for array, x in zip(self.program.arrays, [*inputs, scalar(1)], strict=True)
            ]
            slots = [spilled(builder, scalar(math.nan)) for _ in outputs]
            pointers += (rows.pop(0) if x.vector else slots[i] for i, x in enumerate(outputs))
            write_call(builder, site, Step.FAST, pointers, columns, sink)
            numbers = [builder.load(x) for x in slots]
        return context.make_tuple(builder, signature.return_type, numbers)

    def _library_in(self, context: Any) -> Any:
        """A library of its own keeps the fast path out of reach of a caller's `fastmath`."""
        if self._library is None:
            library = context.codegen().create_library(self.prefix)
            marked = library.create_ir_module(self.prefix + "mark")
            mark = ir.GlobalVariable(marked, WORD, MARK)
            mark.linkage, mark.initializer = "linkonce_odr", WORD(0)
            # Numba links no library that lacks a function.
            empty = ir.Function(marked, ir.FunctionType(WORD, []), self.prefix + "mark")
            ir.IRBuilder(empty.append_basic_block()).ret(WORD(0))
            keep(marked, [mark])
            library.add_ir_module(marked)
            if self.inline:
                self.inline.write(module := library.create_ir_module(self.prefix), self.prefix)
                library.add_ir_module(module)
            library.finalize()
            is_marked = MARK in getattr(library, "_dynamic_globals", ())
            require(is_marked, "numba", "a library lists its `_dynamic_globals`")
            self._library = library
        return self._library


def _unequal(array: Array | Parameter, first: str | None) -> str:
    return f"`{array.name}` and `{first}` must have the same length"
