"""The commands, and the one place where errors become a line and an exit code."""

import contextlib
import logging
import os
import signal
import sys
from typing import Annotated

import typer

import streamsed
from streamsed.cli.check import check
from streamsed.cli.dashboard import dashboard
from streamsed.cli.demo import demo
from streamsed.cli.detect import detect
from streamsed.cli.devices import devices
from streamsed.cli.drill import drill
from streamsed.cli.evaluate import evaluate
from streamsed.cli.history import history
from streamsed.cli.keygen import keygen
from streamsed.cli.labels import labels
from streamsed.cli.learn import learn
from streamsed.cli.listen import listen
from streamsed.cli.options import TunableCommand
from streamsed.cli.replay import replay
from streamsed.cli.report import report
from streamsed.cli.service import service
from streamsed.cli.setup import setup
from streamsed.cli.status import status
from streamsed.cli.subscribe import subscribe
from streamsed.cli.teach import teach
from streamsed.cli.train import train
from streamsed.errors import StreamsedError, exit_code
from streamsed.plumbing.escaping import printable
from streamsed.plumbing.urls import redacted

log = logging.getLogger("streamsed")

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo,
    setup,
    listen,
    check,
    drill,
    service,
    status,
    replay,
    detect,
    dashboard,
    subscribe,
    history,
    report,
    devices,
    labels,
    teach,
    learn,
    train,
    evaluate,
    keygen,
):
    # `teach` parses --not itself.
    app.command(cls=TunableCommand, context_settings={"ignore_unknown_options": command is teach})(
        command
    )


@app.callback(invoke_without_command=True)
def _overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Hear sound events in a microphone, a camera or a file, and publish them as they happen."""
    if context.invoked_subcommand not in ("demo", "listen", "replay"):  # they have a handler
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    if version or context.invoked_subcommand is None:
        print(f"streamsed {streamsed.__version__}" if version else context.get_help())
        raise typer.Exit


class _Lines(logging.Handler):
    """Writes to whatever stderr is now, so that lines land above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        with contextlib.suppress(OSError):
            print(
                f"streamsed: {level}{printable(redacted(record.getMessage(), sys.argv))}",
                file=sys.stderr,
                flush=True,
            )


def main() -> None:
    # Its threads spin while they wait, and our matrices are too small to gain from them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    log.addHandler(_Lines())
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    log.propagate = False
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(_run())


def _run() -> int:
    try:
        code = app(prog_name="streamsed", standalone_mode=False)
        sys.stdout.flush()
    except (BrokenPipeError, SystemExit) as error:
        # typer turns a closed pipe, as after `| head`, into a failure.
        if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except StreamsedError as error:
        log.error("%s", error)
        return exit_code(error)
    except OSError as error:
        log.error(
            "%s: %s; check the path, its permissions and the free space",
            error.filename or "output",
            error.strerror or error,
        )
        return 1
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer's own errors have no public base class
            raise
        log.error("%s (see --help)", " ".join(redacted(error.format_message(), sys.argv).split()))
        return 2
    return code if isinstance(code, int) else 0
