"""The commands, and the options that belong to none of them."""

from typing import Annotated

import typer

import towpath as tp
from towpath.cli.info import info
from towpath.cli.solve import solve

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(solve)
app.command()(info)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"towpath {tp.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """An accelerator runtime for scientific Python that gives the sequential answer."""
