"""The errors that a user can cause. Anything else that symloss raises is a bug in symloss."""


class SymlossError(Exception):
    """The base of every error that names a user's mistake."""


class InputError(SymlossError, ValueError):
    """An argument of a kernel has a wrong shape or value."""


class InputTypeError(SymlossError, TypeError):
    """An argument of a kernel is of a kind that kernels do not take."""


class DeviceError(SymlossError, RuntimeError):
    """A GPU or its driver is too old to run kernels."""


class PlatformError(SymlossError, RuntimeError):
    """This build of Python or of a library is not laid out as symloss assumes."""


class FormatError(SymlossError, ImportError):
    """A generated module or a pickled kernel has a format that this version cannot read."""


class DefinitionError(SymlossError, ValueError):
    """A definition cannot be loaded, traced or derived."""


class AccuracyError(SymlossError, ArithmeticError):
    """A compiled kernel failed its checks and was not built."""


class SelfCheckError(SymlossError, RuntimeError):
    """New machine code did not give the interpreter's results, so it was not used or cached."""


class FitError(SymlossError, RuntimeError):
    """A model could not be fitted to these data."""


class ConvergenceError(FitError):
    """The optimiser stopped short of a minimum."""


class SeparationError(FitError):
    """The loss has no minimum at finite coefficients, as when the classes are separable."""


class SingularDesignError(FitError):
    """Columns of the design are linearly dependent, so their coefficients are not determined."""
