"""`samosad start`, `stop`, `restart` and `status`."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from samosad.cli import handover, instance, managers
from samosad.cli.instance import Instance
from samosad.cli.options import Flags, Json, absolute, with_daemon_options
from samosad.cli.status import show
from samosad.errors import SamosadError
from samosad.home import default_home, make_folder

if TYPE_CHECKING:
    from samosad.settings import Settings

START_SECONDS = 90
POLL_SECONDS = 0.05


@with_daemon_options
def start(flags: Flags) -> None:
    """Start the daemon in the background, and return once it answers."""
    home, flags = default_home(), absolute(flags)
    with exclusive(home):
        if daemon := _answering(home):
            print(f"samosad is already running at {daemon.url}")
            if not flags.items() <= daemon.flags.items():
                raise SamosadError("It has other settings. To apply these flags: samosad restart")
        else:
            announce(launch(home, flags))


def stop() -> None:
    """Stop the daemon. It ends its streams and saves its snapshots first."""
    home = default_home()
    with exclusive(home):
        print("samosad has stopped" if halt(home) else "samosad is not running")


@with_daemon_options
def restart(flags: Flags) -> None:
    """Stop the daemon and start it again, with the flags and variables it had, and these."""
    home = default_home()
    with exclusive(home):
        old = instance.running(home)
        kept = handover.inherit(home, old)
        flags = kept | absolute(flags)
        check(home, flags)  # a mistake must not cost the daemon that works
        halt(home)
        try:
            announce(launch(home, flags))
        except SamosadError:
            if old and flags != kept:
                with suppress(SamosadError):
                    halt(home)  # launchd would not start a job that is still exiting
                    print(f"samosad is running as before at {launch(home, kept).url}")
            handover.send(home, kept)  # for the next restart, once the cause is mended
            raise


def status(as_json: Json = False) -> None:
    """Show what the daemon is doing. Exits with 0 only while it runs."""
    raise typer.Exit(show(as_json))


def ensure_running(settings: "Settings") -> Instance:
    """The daemon of this home. If there is none, one starts with these settings."""
    from samosad.settings import load

    with exclusive(settings.home):
        if daemon := _answering(settings.home):
            return daemon
        usual = dict(load(home=settings.home))
        flags = {name: _as_flag(value) for name, value in settings if value != usual[name]}
        return launch(settings.home, absolute(flags))


def _as_flag(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(value)
    return "" if value is None else str(value)


@contextmanager
def exclusive(home: Path) -> Iterator[None]:
    """Commands that start or stop the daemon take turns."""
    with (make_folder(home, "run") / "control.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def check(home: Path, flags: Flags) -> None:
    from samosad import settings
    from samosad.models import store

    chosen = settings.load(home=home, **flags)
    if chosen.model:
        store.require(home, chosen.model)


def launch(home: Path, flags: Flags) -> Instance:
    from samosad.settings import unknown_variables

    check(home, flags)
    for message in unknown_variables():
        print(message, file=sys.stderr)
    handover.send(home, flags)
    log = handover.LogWatch(home)
    manager = managers.installed_for(home)
    try:
        if manager:
            manager.start()
            return _await_start(home, log, has_ended=lambda: False)
        process = _spawn(home)
        return _await_start(home, log, has_ended=lambda: process.poll() is not None)
    except SamosadError as error:
        handover.clear(home)
        raise SamosadError(log.refusal() or f"{error}{log.last_words()}") from None


def announce(daemon: Instance) -> None:
    """A daemon also starts when it has no model that can run, so say why it has none."""
    print(f"samosad is running at {daemon.url}")
    if error := (daemon.get("/v1/models/default", START_SECONDS) or {}).get("error"):
        print(error["message"])


def halt(home: Path) -> bool:
    """False if there was nothing to stop."""
    was_running = instance.running(home) is not None
    if manager := managers.installed_for(home):
        manager.stop()
    handover.clear(home)
    for sign in (signal.SIGTERM, signal.SIGKILL):
        daemon = instance.running(home)
        if daemon is None:
            return was_running
        if daemon.pid <= 0:
            raise SamosadError(f"The daemon of {home} runs in another container. Stop it there.")
        if sign == signal.SIGKILL:
            print("samosad did not stop in time, so it is being killed.", file=sys.stderr)
        with suppress(ProcessLookupError):
            os.kill(daemon.pid, sign)
        for _ in _polling(daemon.grace + managers.STOP_MARGIN):
            if instance.running(home) is None:
                return True
    raise SamosadError("The daemon cannot be killed. It may be waiting for a disk that has hung.")


def _spawn(home: Path) -> subprocess.Popen[bytes]:
    with instance.log_file(home).open("ab") as log:
        return subprocess.Popen(
            [*managers.OWN_COMMAND, "serve", "--started-by", "start"],
            cwd="/",
            env=os.environ | {"SAMOSAD_HOME": str(home)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )


def _polling(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
        time.sleep(POLL_SECONDS)


def _is_healthy(daemon: Instance) -> bool:
    return (daemon.get("/health") or {}).get("status") == "ok"


def _answering(home: Path) -> Instance | None:
    """The running daemon. One that is starting or stopping is waited for."""
    for _ in _polling(START_SECONDS):
        daemon = instance.running(home)
        if daemon is None or _is_healthy(daemon):
            return daemon
    raise SamosadError("A daemon is running but does not answer. Try: samosad restart")


def _await_start(home: Path, log: handover.LogWatch, has_ended: Callable[[], bool]) -> Instance:
    for _ in _polling(START_SECONDS):
        daemon = instance.running(home)
        if daemon and _is_healthy(daemon):
            return daemon
        if has_ended() or log.refusal():
            raise SamosadError("The daemon ended while it was starting.")
    raise SamosadError(f"The daemon did not answer within {START_SECONDS} s.")
