"""The decorators, and the object that they return."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import sympy as sp

from symloss.build.exports import ExportedComparison, ExportedLoss
from symloss.errors import DefinitionError, InputError, InputTypeError
from symloss.ir.methods import METHODS
from symloss.language.composition import Dropped, applied
from symloss.language.symbolic_call import untraced
from symloss.language.trace import Options, trace

if TYPE_CHECKING:
    from symloss.build.on_demand import OnDemandKernel
    from symloss.build.pipeline import Built
    from symloss.check.handwritten import Diagnosis
    from symloss.check.results import Checks
    from symloss.report.notebook import ShownDerivation
    from symloss.runtime.kernel import Kernel

Function = Callable[..., Any]


class Loss(ExportedLoss):
    """A definition with the methods of a kernel. It is built and checked on first use."""

    value: Function
    grad: Function
    value_and_grad: Function
    grad_hess: Function
    hvp: Function

    def __init__(self, function: Function, options: Options) -> None:
        self.definition, self._function = trace(function, options), function
        self.signature = self.definition.signature
        functools.update_wrapper(self, function, updated=())

    @property
    def on_demand(self) -> OnDemandKernel:
        """The kernel that calls go to. It builds each method and dtype when that is first used."""
        from symloss.build.on_demand import OnDemandKernel

        # Threads that race here all get the one that was stored first.
        stored = vars(self).get("_on_demand")
        return stored or vars(self).setdefault("_on_demand", OnDemandKernel(self.definition))

    @property
    def built(self) -> Built:
        return self.on_demand.built

    @functools.cached_property
    def kernel(self) -> Kernel:
        """The whole kernel, checked in every method and dtype. It raises if a check failed."""
        return self.built.kernel

    @property
    def checks(self) -> Checks:
        return self.built.checks

    @functools.cached_property
    def derivation(self) -> ShownDerivation:
        """The recorded steps. They display as mathematics in Jupyter."""
        from symloss.derive.derivation import derive
        from symloss.report.notebook import ShownDerivation

        return ShownDerivation.of(derive(self.definition))

    def latex(self) -> str:
        """The definition as an `aligned` environment, to paste into any display."""
        from symloss.report.notebook import definition_latex

        return definition_latex(self.derivation)

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex()}\n$$"

    def jit(self, method: str, /, **parameters: Any) -> Function:
        """`method` with these parameters as a function of one sample, for `@numba.njit` code."""
        return self.on_demand.jit(method, **parameters)

    def __call__(self, /, *arrays: Any, **options: Any) -> Any:
        """The loss of arrays. Inside another definition: one sample's loss, as a formula."""
        if any(isinstance(x, sp.Basic) for x in arrays or options.values()):
            with untraced():
                return applied(self.definition, self._function, self._formula, arrays, options)
        return self.value(*arrays, **options)

    @functools.cached_property
    def _formula(self) -> sp.Expr:
        from symloss.derive.facts import Facts
        from symloss.derive.likelihood import negative_log

        if not self.signature.likelihood:
            return self.definition.expression
        textbook = negative_log(self.definition, Facts(self.definition))
        return textbook.loss + (Dropped(textbook.dropped) if textbook.dropped != 0 else 0)

    def __getattr__(self, name: str) -> Any:
        if name not in METHODS:
            raise AttributeError(f"a loss has no attribute {name!r}")
        # Kept on the instance, so that later calls go straight to the kernel.
        vars(self)[name] = method = getattr(self.on_demand, name)
        return method

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *METHODS})

    def __deepcopy__(self, memo: Any) -> Loss:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles as its kernel, which needs neither the source nor SymPy nor a cache."""
        return self.kernel.__reduce__()

    def __repr__(self) -> str:
        return f"<loss {self.signature.name} of {', '.join(x.name for x in self.signature.arrays)}>"


class Comparison(ExportedComparison):
    """Asks `symloss generate` for one more report, on several losses side by side.

    Args:
        name: The name of the report's files.
        losses: What to compare.
        doc: The title on the first line, and then an introduction.
        data: Observations by argument name. Each loss that they suit is fitted to them.
    """

    def __init__(
        self,
        name: str,
        losses: Sequence[Loss],
        doc: str = "",
        *,
        data: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        from symloss.report.observations import checked_observations

        if not (isinstance(name, str) and name.isidentifier()):
            raise DefinitionError(f"a comparison's name must be an identifier, not {name!r}")
        self.name, self.doc = name, inspect.cleandoc(doc)
        self.losses: tuple[Loss, ...] = tuple(losses) if isinstance(losses, Sequence) else ()
        if not self.losses or not all(isinstance(x, Loss) for x in self.losses):
            raise DefinitionError(f"{name}: a comparison takes a list of decorated definitions")
        self.data = checked_observations(data or {}, [x.signature for x in self.losses], name)

    @property
    def fingerprint(self) -> str:
        """A hash of all that shapes the report."""
        parts = [self.name, self.doc, self.data, *(x.definition.fingerprint for x in self.losses)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def render(self, format: str, builts: Sequence[Built] | None = None) -> str:
        """The report as "tex" or "md". `builts` are the losses, if they are built already."""
        from symloss.report import render

        title, _, intro = self.doc.partition("\n")
        builts = builts or [x.built for x in self.losses]
        return render(builts, format, title=title or self.name, intro=intro, data=self.data)

    def __repr__(self) -> str:
        return f"<comparison {self.name} of {', '.join(x.signature.name for x in self.losses)}>"


def check_derivatives(
    loss: Loss,
    /,
    gradient: Function | None = None,
    hessian: Function | None = None,
    *,
    value: Function | None = None,
    parameters: Mapping[str, float] | None = None,
) -> Diagnosis:
    """Check hand-written NumPy functions against a definition, and name their slips.

    Each takes the definition's arrays, and by keyword any of its parameters, and returns one
    result per sample: `hessian` the Hessian's diagonal, and a tuple where `wrt` names several.
    """
    from symloss.check.handwritten import diagnose
    from symloss.check.references import References

    if not isinstance(loss, Loss):
        raise InputTypeError(
            f"check_derivatives takes a decorated definition, not {loss!r}; "
            "the catalogue's are in symloss.catalog"
        )
    given = {"value": value, "gradient": gradient, "hessian": hessian}
    functions = {name: function for name, function in given.items() if function is not None}
    if not functions:
        raise InputError("give at least one of gradient, hessian and value to check")
    return diagnose(References(loss.derivation), functions, parameters or {})


class _Keywords(TypedDict, total=False):
    wrt: str | Sequence[str]
    reduction: str
    mean_weight: Function
    closed_value: Function
    closed_grad: Function
    requires: Function


@overload
def loss(function: Function, /, **options: Unpack[_Keywords]) -> Loss: ...
@overload
def loss(**options: Unpack[_Keywords]) -> Callable[[Function], Loss]: ...
def loss(function: Function | None = None, /, **options: Unpack[_Keywords]) -> Any:
    """Define a loss by a function that returns the loss of one sample.

    Args:
        wrt: The arrays and learned parameters to differentiate; by default the first array.
        reduction: The kernel's default reduction: "mean", "sum" or "none".
        requires: A condition between arguments, or a tuple of them, which kernels validate.
        mean_weight: What a sample adds to the mean's denominator; by default 1.
        closed_value: The value as a textbook states it. Only the checker reads it.
        closed_grad: The same for the gradient, a tuple where `wrt` names several.

    The last four are functions of any of the definition's arguments, matched by name.
    """
    return _define(function, Options(likelihood=False, keep_constants=False, **options))


@overload
def likelihood(
    function: Function, /, *, keep_constants: bool = False, **options: Unpack[_Keywords]
) -> Loss: ...
@overload
def likelihood(
    *, keep_constants: bool = False, **options: Unpack[_Keywords]
) -> Callable[[Function], Loss]: ...
def likelihood(
    function: Function | None = None,
    /,
    *,
    keep_constants: bool = False,
    **options: Unpack[_Keywords],
) -> Any:
    """Define a loss by a function that returns the probability or density of one sample.

    The loss is its negative logarithm, without the terms that are free of `wrt` unless
    `keep_constants`. The other keywords are those of `loss`.
    """
    return _define(function, Options(likelihood=True, keep_constants=keep_constants, **options))


def _define(function: Function | None, options: Options) -> Loss | Callable[[Function], Loss]:
    if function is None:
        return lambda function: _define(function, options)  # type: ignore[return-value]
    if not inspect.isfunction(function):
        raise TypeError(f"a definition is a Python function, not {type(function).__name__}")
    return Loss(function, options)
