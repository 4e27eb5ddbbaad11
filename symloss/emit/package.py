"""What makes kernels' modules a package: a lazy index, and stubs for editors and type checkers."""

import ast
import textwrap
from collections.abc import Iterable

from symloss.emit.module import HEADER, bracketed, docstring
from symloss.ir.methods import METHODS, Method
from symloss.ir.signature import IGNORED_LABEL, REDUCTIONS, Parameter, Signature

# Kernels become globals of this module, so it keeps no names of its own that they could hide.
_INDEX = '''\
{header}
"""Checked kernels for losses and their derivatives. Each is loaded on first use."""

{exports}


def __getattr__(name):
    import importlib
    import sys

    if name not in __all__:
        known = ", ".join(__all__)
        raise AttributeError(f"{{__name__}} has no kernel {{name!r}}; it has {{known}}")
    kernel = importlib.import_module(f"{{__name__}}._{{name}}").kernel
    sys.modules[__name__].__dict__[name] = kernel
    return kernel


def __dir__():
    return __all__
'''

_STUB = """\
{header}
# ruff: noqa: E501, RUF100
from typing import Any, Literal

from numpy.typing import ArrayLike

# isort: split
from symloss.stored import Kernel

class _{name}(Kernel):
{members}

kernel: _{name}
"""


def module_files(name: str) -> tuple[str, str]:
    """A kernel's module and its stub. The underscore leaves the plain name to the kernel."""
    return f"_{name}.py", f"_{name}.pyi"


def index_files(names: Iterable[str]) -> dict[str, str]:
    """The files that a package of these kernels has besides theirs."""
    ordered = sorted(names)
    exports = bracketed("__all__ = [", [f'"{name}"' for name in ordered], "]")
    imports = "".join(f"from ._{name} import kernel as {name}\n" for name in ordered)
    return {
        "__init__.py": _INDEX.format(header=HEADER, exports=exports),
        "__init__.pyi": f"{HEADER}\n{imports}\n{exports}\n",
        "py.typed": "",
    }


def stub_source(signature: Signature, module_source: str) -> str:
    doc = ast.get_docstring(ast.parse(module_source), clean=False) or ""
    members = [docstring(doc), _function("__call__", METHODS["value"], signature, doc, "_self")]
    for name, method in METHODS.items():
        members.append("@staticmethod\n" + _function(name, method, signature, method.summary))
    body = textwrap.indent("\n\n".join(members), "    ")
    return _STUB.format(header=HEADER, name=signature.name, members=body)


def _function(name: str, method: Method, signature: Signature, doc: str, *leading: str) -> str:
    reductions = ", ".join(f'"{reduction}"' for reduction in REDUCTIONS)
    arguments = [
        *leading,
        *(f"{x.name}: ArrayLike{_default(x.default)}" for x in signature.arrays),
        "*",
        *[f"vector: {_each_wrt('ArrayLike', signature)}"] * method.takes_vector,
        *map(_parameter, signature.parameters),
        f'reduction: Literal[{reductions}] = "{signature.reduction}"',
        "sample_weight: ArrayLike | None = None",
        "out: Any = None",
        "n_threads: int | None = None",
        *["groups: Any = None"] * signature.takes_groups,
    ]
    # The kind of a result follows the input's: an array, a scalar, or an array on a GPU.
    results = ["Any"] * method.has_value + [_each_wrt("Any", signature)] * len(method.derivatives)
    returns = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
    if len(signature.wrt) > 1 and method.derivatives:
        doc += f"\n\nEach derivative is a tuple: ({', '.join(signature.wrt)})."
    lines = "".join(f"    {argument},\n" for argument in arguments)
    return f"def {name}(\n{lines}) -> {returns}:\n{docstring(doc, '    ')}"


def _default(value: float | None) -> str:
    return "" if value is None else f" = {value!r}"


def _each_wrt(kind: str, signature: Signature) -> str:
    count = len(signature.wrt)
    return kind if count == 1 else f"tuple[{', '.join([kind] * count)}]"


def _parameter(parameter: Parameter) -> str:
    name, default = parameter.name, parameter.default
    if parameter.domain == IGNORED_LABEL:
        return f"{name}: int | None = {default!r}"
    if parameter.vector:
        return f"{name}: ArrayLike" if default is None else f"{name}: ArrayLike | None = None"
    return f"{name}: float" if default is None else f"{name}: float = {default!r}"
