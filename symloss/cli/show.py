"""`symloss list` and `symloss derive`."""

from rich.table import Table

from symloss.cli import naming, terminal
from symloss.derive.derivation import derive
from symloss.ir.signature import IGNORED_LABEL, Parameter, Signature


def show_catalogue() -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column("loss", style="bold", no_wrap=True)
    table.add_column("arguments", overflow="fold")
    table.add_column("what it is", overflow="fold")
    for entry in naming.catalogue():
        (definition,) = entry.definitions
        summary = definition.doc.partition("\n\n")[0].replace("\n", " ")
        table.add_row(entry.name, _arguments(definition.signature), summary)
    terminal.console().print(table)
    names = ", ".join(entry.name for entry in naming.comparisons())
    terminal.console().print(f"\nComparisons, for `symloss report`: {names}")


def show_derivation(argument: str) -> None:
    from symloss.report.plain_text import derivation_text

    for entry in naming.resolve_losses([argument]):
        terminal.console().print(derivation_text(derive(*entry.definitions)))


def _arguments(signature: Signature) -> str:
    arrays = [array.name + "[K]" * array.vector for array in signature.arrays]
    return ", ".join([*arrays, *map(_parameter, signature.parameters)])


def _parameter(parameter: Parameter) -> str:
    is_required = parameter.default is None and parameter.domain != IGNORED_LABEL
    name = parameter.name + "[K]" * parameter.vector
    return f"{name}={'...' if is_required else parameter.default}"
