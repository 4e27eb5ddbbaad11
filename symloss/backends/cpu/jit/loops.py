"""A Numba rewrite that raises a sample's error after the user's loop, in two cases.

LLVM vectorises no loop that can be left early, and Numba drops exceptions inside `prange`.
Functions that reach no kernel are left as they are.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numba
from numba import types
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.ir_utils import mk_unique_var
from numba.core.rewrites import Rewrite, register_rewrite

from symloss.backends.cpu.jit.sink import catching, new_sink, raise_from

# Globals of this name tell Numba that code holds addresses, so it will not cache it on disk. Code
# that calls such code gets them too, which shows whether a function reaches a kernel.
MARK = "numba.dynamic.globals.symloss"


def _dispatchers(callee: Any) -> list[Any]:
    """The Numba functions behind a jitted function, a method of a jitclass, or an overload."""
    if isinstance(callee, types.Dispatcher):
        return [callee.dispatcher]
    if isinstance(callee, types.BoundFunction) and isinstance(callee.this, types.ClassInstanceType):
        key: Any = callee.typing_key
        return [callee.this.jit_methods.get(key[1])]
    caches = (getattr(x, "_impl_cache", {}) for x in getattr(callee, "templates", ()))
    return [x[0] for cache in caches for x in cache.values() if isinstance(x, tuple)]


def _reaches_a_kernel(callee: Any) -> bool:
    compiled = (x for y in _dispatchers(callee) for x in getattr(y, "overloads", {}).values())
    names = (name for x in compiled for name in getattr(x.library, "_dynamic_globals", ()))
    return any(name.startswith(MARK) for name in names)


@register_rewrite("after-inference")
class RaiseAfterLoops(Rewrite):
    def __init__(self, state: Any) -> None:
        self.state, self.is_done = state, False

    def match(self, function: Any, block: ir.Block, typemap: Any, calltypes: Any) -> bool:
        """All is done at the first block, since a loop spans several."""
        if self.is_done or function.is_generator:
            return False
        self.is_done, self.block = True, block
        self.function, self.typemap, self.calltypes = function, typemap, calltypes
        self.calls = [
            (label, statement)
            for label, statement in self._expressions("call")
            if _reaches_a_kernel(typemap.get(statement.value.func.name))
        ]
        return bool(self.calls)

    def apply(self) -> ir.Block:
        blocks = self.function.blocks
        loops = list(compute_cfg_from_blocks(blocks).loops().values())
        parallel = [x for x in loops if self._is_parallel(x)]
        # A handler expects the error at the call.
        has_try = any(
            getattr(self._callee(x.value), "__name__", "") == "mark_try_block"
            for _, x in self._expressions("call")
        )
        exits: set[int] = set()
        for label, statement in self.calls:
            around = sorted((x for x in loops if label in x.body), key=lambda x: len(x.body))
            shared_out = [x for x in around if x in parallel]
            deferred = getattr(self._callee(statement.value), "deferred", None)
            if deferred and around and not has_try and self._may_vectorise(around[0], loops):
                self._redirect(blocks[label], statement, deferred)
            elif shared_out:
                self._redirect(blocks[label], statement, self._forwarded(statement.value))
            else:
                continue
            exits |= (shared_out[-1] if shared_out else around[0]).exits
        for block in map(blocks.get, sorted(exits)):
            block.body[:0] = self._call(block, raise_from, self.sink)
        return self.block

    @functools.cached_property
    def sink(self) -> ir.Var:
        entry = self.function.blocks[min(self.function.blocks)]
        entry.body[-1:-1] = statements = self._call(entry, new_sink)
        return statements[-1].target

    def _expressions(self, op: str) -> Iterator[tuple[int, ir.Assign]]:
        for label, block in self.function.blocks.items():
            for statement in block.find_insts(ir.Assign):
                if isinstance(statement.value, ir.Expr) and statement.value.op == op:
                    yield label, statement

    def _callee(self, call: ir.Expr) -> Any:
        type = self.typemap.get(call.func.name)
        if isinstance(type, types.Dispatcher):
            return type.dispatcher
        return type.typing_key if isinstance(type, types.Function) else None

    def _is_for(self, loop: Any) -> bool:
        return any(label == loop.header for label, _ in self._expressions("iternext"))

    def _may_vectorise(self, loop: Any, loops: list[Any]) -> bool:
        is_innermost = not any(x.header in loop.body for x in loops if x is not loop)
        return is_innermost and len(loop.exits) == 1 and self._is_for(loop)

    def _is_parallel(self, loop: Any) -> bool:
        """As Numba has it: the block before the loop calls `prange`."""
        return self.state.flags.auto_parallel.enabled and any(
            label in loop.entries and self._callee(x.value) in (numba.prange, numba.pndindex)
            for label, x in self._expressions("call")
        )

    def _forwarded(self, call: ir.Expr) -> Any:
        """Make the callee and all its arguments positional arguments of the function returned."""
        spread = [call.vararg] * bool(call.vararg)
        prefixes = [""] * len(call.args) + ["*"] * len(spread) + [f"{x}=" for x, _ in call.kws]
        names = [f"x{i}" for i in range(len(prefixes))]
        passed = ", ".join(map(str.__add__, prefixes, names))
        forward = eval(f"lambda f, {', '.join(names)}: f({passed})", {})
        call.args = [call.func, *call.args, *spread, *(x for _, x in call.kws)]
        call.kws, call.vararg = [], None
        return catching(numba.njit(forward))

    def _redirect(self, block: ir.Block, statement: ir.Assign, function: Any) -> None:
        """Call another function in this statement, with the sink as a first argument."""
        call, loading = statement.value, self._load(block, function)
        del self.calltypes[call]
        call.func, call.args = loading.target, [self.sink, *call.args]
        self._resolve(call)
        position = next(i for i, x in enumerate(block.body) if x is statement)
        block.body.insert(position, loading)

    def _call(self, block: ir.Block, function: Any, *arguments: ir.Var) -> list[ir.Assign]:
        loading = self._load(block, function)
        call = ir.Expr.call(loading.target, list(arguments), [], block.loc)
        return [loading, self._assign(block, call, self._resolve(call).return_type)]

    def _load(self, block: ir.Block, function: Any) -> ir.Assign:
        self.state.typingctx.refresh()
        type = self.state.typingctx.resolve_value_type(function)
        return self._assign(block, ir.Global("symloss", function, block.loc), type)

    def _assign(self, block: ir.Block, value: Any, type: Any) -> ir.Assign:
        target = ir.Var(block.scope, mk_unique_var("$symloss"), block.loc)
        self.typemap[target.name] = type
        return ir.Assign(value, target, block.loc)

    def _resolve(self, call: ir.Expr) -> Any:
        given = [self.typemap[x.name] for x in call.args]
        given += self.typemap[call.vararg.name].types if call.vararg else []
        named = {name: self.typemap[x.name] for name, x in call.kws}
        resolve = self.state.typingctx.resolve_function_type
        self.calltypes[call] = signature = resolve(
            self.typemap[call.func.name], tuple(given), named
        )
        return signature
