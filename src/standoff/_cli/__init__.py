"""The command line. Each command imports what it needs as it runs, so that --help is prompt."""

import gc
import os
import sys
import warnings
from typing import Any

import click

from standoff._cli.check import check
from standoff._cli.compare import compare, schema
from standoff._cli.delivery import export, report
from standoff._cli.demo import demo
from standoff._cli.fit import fit
from standoff._cli.inspect import inspect
from standoff._cli.measure import measure
from standoff._cli.study_commands import degrade, extract, harden, poison, sanitize
from standoff._cli.terminal import tell
from standoff._cli.verify import verify
from standoff._cli.warm import warm
from standoff._core.errors import CheckFailed, StandoffError


class _FreezeImports:
    """Keeps the garbage collector from walking, again and again, through what imports have made."""

    modules = 0

    def __call__(self, phase: str, _: Any) -> None:
        if phase == "stop" and len(sys.modules) != self.modules:
            self.modules = len(sys.modules)
            gc.freeze()


class _Commands(click.Group):
    """Ends every command with a message and an exit code, never a traceback."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        gc.callbacks.append(_FreezeImports())
        return super().__call__(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default", UserWarning)
                warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:
            # The reader has left, as `head` does. Python would complain again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)
        except CheckFailed as error:
            tell(f"Check failed: {error}")
            ctx.exit(1)
        except StandoffError as error:
            tell(f"Error: {error}")
        except Exception as error:
            tell(f"Error: standoff stopped on an unexpected {type(error).__name__}: {error}")
        ctx.exit(2)


@click.group(
    cls=_Commands,
    commands=[
        *(demo, fit, inspect, measure, check, compare, report, export, schema, verify, warm),
        *(extract, poison, degrade, harden, sanitize),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="standoff", message="standoff %(version)s")
def main() -> None:
    """How small a change flips this prediction? A proven lower bound and a confirmed witness.

    Start with `standoff demo`. Exit codes: 0 success, 1 a failed check, 2 bad input.
    """
