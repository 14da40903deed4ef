"""Long work off the page's thread, and the status bar that shows its progress, its end and its errors."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import panel as pn
import param

from workbench.core.errors import WorkbenchError
from workbench.core.parallel import progress_to
from workbench.dashboards import parts

Result = TypeVar("Result")

_POLL = 0.15  # seconds between looks at a job's progress
#: Set when the server stops, so that it need not wait for the jobs of any session.
STOPPING = threading.Event()
_log = logging.getLogger(__name__)


class Cancelled(BaseException):
    """Ends a job's thread at its next report. No ``except Exception`` takes it for a failure of the data."""


class Job:
    """What a worker's thread and its page share."""

    def __init__(self, title: str) -> None:
        self.title, self.start = title, time.perf_counter()
        self.cancelled = threading.Event()
        self.progress = ("", 0, 0)

    def listen(self, stage: str, done: int, total: int) -> None:
        if self.cancelled.is_set() or STOPPING.is_set():
            raise Cancelled
        self.progress = stage, done, total

    def run(self, work: Callable[[], Result]) -> Result | BaseException:
        try:
            with progress_to(self.listen):
                return work()
        except (Exception, Cancelled) as error:
            return error


class Work(param.Parameterized):
    """Runs one job at a time for one page. A job computes from values; only its `then` touches the page."""

    busy = param.Boolean(False)

    def __init__(self, shorten: Callable[[str], str]) -> None:
        super().__init__()
        self._shorten, self._job = shorten, Job("")
        self.message = parts.html(sizing_mode="stretch_width", align="center", css_classes=["status"])
        self._bar = parts.widget(
            pn.indicators.Progress, width=220, sizing_mode=None, align="center", visible=False, margin=(0, 12)
        )
        self._cancel = parts.button(
            "Cancel", self.cancel, width=90, sizing_mode=None, visible=False, align="center"
        )
        self.view = pn.Row(self.message, self._bar, self._cancel, **parts.STATUS_BAR)

    def say(self, text: str, tone: str = "note") -> None:
        """Show a sentence as a "note", a "warning" or an "error"."""
        self.message.object = parts.render("status", text=self._shorten(text), tone=tone)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Send the block's changes together, and show its error instead of raising it."""
        try:
            with pn.io.hold():
                yield
        except WorkbenchError as error:
            self.say(str(error), "error")
        except MemoryError:
            self.say("The server ran out of memory. Use fewer events.", "error")
        except Exception as error:
            _log.exception("A dashboard's callback failed")
            self.say(
                f"Unexpected {type(error).__name__}: {error}. The server's log has the details.", "error"
            )

    def guarded(self, action: Callable[[], Any]) -> Callable[..., None]:
        """`action` as a callback that ignores its event and never raises."""

        def callback(*_: object, **__: object) -> None:
            with self.guard():
                action()

        return callback

    def answer(self, action: Callable[[], Any]) -> None:
        """Answer an event of a plot. A notebook loses changes that are made while it delivers the event."""
        if pn.state.curdoc and pn.state.curdoc.session_context:
            self.guarded(action)()
        else:
            asyncio.get_running_loop().call_soon(self.guarded(action))

    def require_idle(self) -> None:
        if self.busy:
            raise WorkbenchError(f"{self._job.title} is still running. Wait for it, or cancel it.")

    def run(
        self, title: str, work: Callable[[], Result], then: Callable[[Result], None], cancellable: bool = True
    ) -> None:
        """Call `work` on a thread and, unless it fails or is cancelled, `then` with its result."""
        self.require_idle()
        job = self._job = Job(title)
        self._show(True, cancellable)
        self.say(f"{title}…")

        def update() -> None:
            if self._job is job and self.busy:
                stage, done, total = job.progress
                self._bar.value = round(100 * done / total) if total else -1
                counted = f"{stage}, {done:,} of {total:,}" if total else ""
                self.say(f"{title}… {counted} ({time.perf_counter() - job.start:.0f} s)")

        def finish(outcome: Any) -> None:
            if not job.cancelled.is_set():
                with self.guard():
                    self._show(False)
                    if isinstance(outcome, BaseException):
                        raise outcome
                    self.say(f"{title} took {time.perf_counter() - job.start:.1f} s.")
                    then(outcome)

        async def watch() -> None:
            thread = asyncio.ensure_future(asyncio.to_thread(job.run, work))
            while not (await asyncio.wait([thread], timeout=_POLL))[0]:
                if not job.cancelled.is_set():
                    pn.state.execute(update, schedule=True)
            if not job.cancelled.is_set():
                pn.state.execute(lambda: finish(thread.result()), schedule=True)

        try:
            asyncio.get_running_loop()
        except RuntimeError:  # a plain script, with no page to keep alive
            finish(job.run(work))
        else:
            pn.state.execute(watch)

    def cancel(self, *_: object) -> None:
        """Free the page at once. The thread ends at its next report, and its result is dropped."""
        if self.busy and self._cancel.visible:
            self.abandon()
            self._show(False)
            self.say(f"{self._job.title} was cancelled. Nothing has changed.", "warning")

    def abandon(self, *_: object) -> None:
        """Stop the job of a page that was closed."""
        self._job.cancelled.set()

    def _show(self, busy: bool, cancellable: bool = False) -> None:
        self._bar.param.update(visible=busy, value=-1)
        self._cancel.visible, self.busy = cancellable, busy
