"""The `assertdoc` command, and the one place where errors become messages. Commands are registered in app.py."""

import contextlib
import gc
import os
import sys

from assertdoc.cli.explain_request import simple_request
from assertdoc.cli.output import discard, tell
from assertdoc.errors import InputError

_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Imports and patterns make many objects, and hardly any garbage.
_OUR_FAULT = 70  # EX_SOFTWARE, so that no script mistakes it for a result.


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = _run()
    if status in (2, _OUR_FAULT) and sys.argv[1:2] == ["explain"] and "--tee" in sys.argv and not os.isatty(0):
        from assertdoc.cli.tee import pass_through

        with contextlib.suppress(KeyboardInterrupt, OSError):
            pass_through()
    sys.exit(status)


def _run() -> int | str | None:
    try:
        if request := simple_request(sys.argv[1:]):
            from assertdoc.cli.explain_run import run

            return run(request)
        from assertdoc.cli.app import app

        app(prog_name="assertdoc", windows_expand_args=False)  # The job's arguments must reach it as they are.
    except SystemExit as exit:
        # typer turns a closed pipe into status 1, which would read as "a failure was found".
        return _closed_pipe() if isinstance(exit.__context__, BrokenPipeError) else exit.code
    except BrokenPipeError:
        return _closed_pipe()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except InputError as error:
        return _complain(str(error), 2)
    except OSError as error:
        return _complain(": ".join(str(part) for part in (error.filename, error.strerror or error) if part), 2)
    except Exception as error:
        if os.environ.get("ASSERTDOC_DEBUG"):
            raise
        advice = "Please report it; ASSERTDOC_DEBUG=1 shows where."
        return _complain(f"internal error ({type(error).__name__}: {error}). {advice}", _OUR_FAULT)
    return 0


def _closed_pipe() -> int:
    discard(sys.stdout)
    return 0


def _complain(message: str, status: int) -> int:
    tell(message)
    return status
