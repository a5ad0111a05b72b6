"""The `gpu-kmeans` command: arguments in, one library call, text out.

Commands import the library inside their functions, so that `--help` answers at once.
"""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Sequence

import click

from gpu_kmeans.cli.check import check
from gpu_kmeans.cli.choose_k import choose_k
from gpu_kmeans.cli.example import example
from gpu_kmeans.cli.fit import fit
from gpu_kmeans.cli.info import info
from gpu_kmeans.cli.predict import predict
from gpu_kmeans.cli.quantize import quantize
from gpu_kmeans.cli.signals import exiting_on_sigterm
from gpu_kmeans.files.urls import redacted_within
from gpu_kmeans.text import printable
from gpu_kmeans.version import __version__

_INTERRUPTED = 130


@click.group(
    commands=[fit, predict, choose_k, quantize, info, check, example],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(__version__)
def program() -> None:
    """Exact, repeatable k-means on CUDA GPUs and CPUs."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status. Mistakes and warnings are one line each on stderr.

    Without `arguments` it takes those of the process.
    """
    # With NumPy loaded, this is some other program's process, such as a notebook's under %run.
    owns_process = arguments is None and "numpy" not in sys.modules
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Column names may not fit the terminal's encoding.
    with warnings.catch_warnings(), exiting_on_sigterm():
        warnings.showwarning = lambda message, *_, **__: _say("Warning", message)
        try:
            return program.main(arguments, "gpu-kmeans", standalone_mode=False, obj=owns_process) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.ClickException as error:
            _say("Error", redacted_within(error.format_message()))  # click quotes the arguments
            return error.exit_code
        except click.Abort:
            return _INTERRUPTED
        except OSError as error:
            _say("Error", f"{error.filename}: {error.strerror}" if error.filename else error)
        except MemoryError as error:
            _say("Error", f"out of memory. {error}")
        except (ValueError, RuntimeError, ImportError) as error:
            _say("Error", error)
    return 1


def _say(kind: str, message: object) -> None:
    one_line = " ".join(line.strip() for line in str(message).splitlines())
    click.echo(f"{kind}: {printable(one_line)}", err=True)
