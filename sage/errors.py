"""The error that users are meant to read."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


class SageError(Exception):
    """A problem that the user can fix. The command line prints it without a traceback."""

    status = 1


class Stopped(SageError):
    """A signal ended the run early, after it saved."""

    status = 143  # what a shell reports for SIGTERM


OnError = Callable[[SageError], None] | None


@contextmanager
def handing_over(on_error: OnError) -> Iterator[None]:
    """A user's error in the block goes to `on_error`, if there is one, and the work goes on."""
    try:
        yield
    except SageError as error:
        if on_error is None:
            raise
        on_error(error)


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    text = re.sub(r":\s*\n\s*", ": ", str(error).strip())  # a heading belongs with its next line
    return (text or type(error).__name__).splitlines()[0][:300]


def some(items: Sequence[object], separator: str = ", ", limit: int = 5) -> str:
    """The first few items, and how many were left out."""
    shown = [str(item) for item in items[:limit]]
    if len(items) > limit:
        shown.append(f"and {len(items) - limit} more")
    return separator.join(shown)
