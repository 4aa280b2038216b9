"""The `mfbench` command group, which maps exceptions to error messages and exit codes."""

import atexit
import gc
import threading
from typing import Any

import click

from mfbench import __version__
from mfbench.cli.data import download_dataset, inspect_dataset, split_dataset
from mfbench.cli.evaluation import evaluate_output
from mfbench.cli.experiments import (
    describe_algorithm,
    list_names,
    prune_records,
    render_report,
    run_experiment,
)
from mfbench.cli.matrices import complete_matrix, decompose_matrix
from mfbench.cli.models import fit_model
from mfbench.cli.serving import (
    export_factors,
    list_similar_items,
    predict_pairs,
    recommend_items,
    update_model,
)
from mfbench.utils.errors import DivergenceError, InputError

INTERRUPTED_MESSAGE = "\nInterrupted. Run the same command again to resume from the saved state."

interrupt_event = threading.Event()


class _ClickInputError(click.ClickException):
    """An error in the user's input, reported with exit code 2."""

    exit_code = 2


class _CommandGroup(click.Group):
    """A command group that reports expected errors without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return self._invoke_interruptibly(ctx)
        except InputError as error:
            raise _ClickInputError(str(error)) from error
        except DivergenceError as error:
            message = f"The fit diverged: {error}. Reduce the learning rate or step size."
            raise click.ClickException(message) from error
        except MemoryError as error:
            message = "Out of memory. Use less data, or a smaller model."
            raise click.ClickException(message) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            prefix = f"{error.filename}: " if error.filename else ""
            raise _ClickInputError(f"{prefix}{error.strerror or error}.") from error

    def _invoke_interruptibly(self, ctx: click.Context) -> Any:
        """Invoke the command, and exit with code 130 after Ctrl-C."""
        try:
            return super().invoke(ctx)
        except BaseException as error:
            # An import or the compiler may convert KeyboardInterrupt into another exception.
            if not (interrupt_event.is_set() or isinstance(error, KeyboardInterrupt)):
                raise
            click.echo(INTERRUPTED_MESSAGE, err=True)
            raise SystemExit(130) from None


@click.group(
    cls=_CommandGroup,
    commands=[
        run_experiment,
        render_report,
        prune_records,
        download_dataset,
        inspect_dataset,
        split_dataset,
        evaluate_output,
        fit_model,
        predict_pairs,
        recommend_items,
        list_similar_items,
        export_factors,
        update_model,
        list_names,
        describe_algorithm,
        complete_matrix,
        decompose_matrix,
    ],
)
@click.version_option(__version__)
def main() -> None:
    """Benchmarks for matrix factorization and completion.

    Start with: mfbench run quickstart
    """
    # Imported objects are never freed, so garbage collection only slows startup and shutdown.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
