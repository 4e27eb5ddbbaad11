"""The command line. Each command imports what it needs, so that `--help` is quick."""

import enum
import os
from pathlib import Path
from typing import Annotated

import typer

from symloss.cli import terminal
from symloss.errors import SymlossError
from symloss.system import progress

_LOSS = "A name from the catalogue, file.py, file.py:name or module:name."

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Target(enum.StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def main() -> None:
    os.environ[progress.QUIET] = "1"
    try:
        app(prog_name="symloss")
    except (SymlossError, OSError) as error:
        terminal.say("error", str(error))
        raise SystemExit(1) from None


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"symloss {version('symloss')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Write a loss or a likelihood once; get checked, stable, fast kernels and their derivation."""


@app.command("list")
def list_catalogue() -> None:
    """List the losses of the catalogue."""
    from symloss.cli.show import show_catalogue

    show_catalogue()


@app.command()
def derive(loss: Annotated[str, typer.Argument(metavar="LOSS", help=_LOSS)]) -> None:
    """Show how a loss and its derivatives are derived."""
    from symloss.cli.show import show_derivation

    show_derivation(loss)


@app.command()
def check(
    losses: Annotated[
        list[str] | None,
        typer.Argument(metavar="[LOSS...]", help=f"{_LOSS} By default the whole catalogue."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Draws the points to check at.")] = 0,
    target: Annotated[Target, typer.Option(help="Where the kernels run.")] = Target.CPU,
) -> None:
    """Check compiled kernels against their definitions."""
    from symloss.cli.checking import check_losses

    raise typer.Exit(0 if check_losses(losses or [], seed, on_gpu=target is Target.CUDA) else 1)


@app.command()
def generate(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE.py...]", help="Files, globs or modules that define losses."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The package to write.")] = None,
    reports: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write a report for each loss there.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; list what is stale, and exit 1 if any.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Run again whenever a source or a helper changes.")
    ] = False,
) -> None:
    """Write an importable package of checked kernels.

    Arguments that are left out come from [tool.symloss] in pyproject.toml.
    """
    from symloss.cli.generating import Request

    request = Request(sources or [], out, reports, check)
    if watch:
        request.watch()
    raise typer.Exit(0 if request.run() else 1)


@app.command()
def report(
    losses: Annotated[list[str], typer.Argument(metavar="LOSS...", help=_LOSS)],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .tex, .pdf or .md file.")],
) -> None:
    """Write a loss's derivation, or compare several."""
    from symloss.cli.reporting import write_report

    write_report(losses, out)
