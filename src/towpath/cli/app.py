"""The commands, and the options that belong to none of them."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import Annotated

import typer

import towpath as tp
from towpath.cli.info import info
from towpath.cli.profile import profile
from towpath.cli.solve import solve

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(solve)
app.command(context_settings={"allow_interspersed_args": False})(profile)  # Later options are the script's.
app.command()(info)


def only_prints_usage(arguments: list[str]) -> bool:
    """Whether this is a command for ranks that ends in its help, or in a complaint about its options."""
    if arguments[:1] not in (["solve"], ["profile"]):
        return False
    command = typer.main.get_command(app).commands[arguments[0]]  # type: ignore[attr-defined]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        try:
            command.make_context(arguments[0], arguments[1:])
        except Exception:  # Which package's exception it is depends on Typer's version.
            return True
    return False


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
