"""Start the command's process, and turn its signals and usage errors into exit statuses."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from feedbench.model.errors import BAD_USAGE, REFUSAL_VARIABLE, UsageError
from feedbench.system.logs import tolerate


def main() -> None:
    received: list[int] = []
    try:
        if os.name != "posix":
            raise UsageError("feedbench needs Linux. On Windows, run it in WSL.")
        # A watched job inherits which signals are ignored, and a handler here would reset that.
        if sys.argv[1:2] != ["watch"]:
            _interrupt_once(received)
        # Imported here, so that Ctrl-C during the import is already handled.
        from feedbench.cli.app import app, with_script_target

        app(with_script_target(sys.argv[1:]), prog_name="feedbench")
    except UsageError as error:
        _refuse(str(error), error)
    except OSError as error:  # A full disk under a redirected report, say.
        _refuse(f"{error.filename or 'cannot go on'}: {error.strerror or error}", error)
    finally:
        if received:
            sys.exit(128 + received[0])


def _interrupt_once(received: list[int]) -> None:
    """Raise KeyboardInterrupt on the first signal only, so that no other cuts clean-up short."""

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    def send_again(lost: "sys.UnraisableHookArgs") -> None:
        """Repeat a signal whose KeyboardInterrupt Python dropped, as it does in a finalizer."""
        if lost.exc_type is not KeyboardInterrupt or not received:
            return sys.__unraisablehook__(lost)
        import threading

        again = threading.Timer(0.05, os.kill, (os.getpid(), received[0]))
        received.clear()
        return again.start()

    sys.unraisablehook = send_again
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, SIGHUP must stay ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)


def _refuse(reason: str, error: Exception) -> NoReturn:
    from feedbench.report.terminal import console, plain

    if file := os.environ.get(REFUSAL_VARIABLE):
        with tolerate(OSError):
            Path(file).write_text(type(error).__name__)
    console(stderr=True).print(plain(f"feedbench: {reason}"), soft_wrap=True)
    sys.exit(BAD_USAGE)
