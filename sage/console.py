"""Where SAGE's messages go."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _Console(logging.Handler):
    """Writes above a progress bar, and keeps standard output for results."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        tqdm.write(level + record.getMessage(), sys.stderr)


@contextmanager
def speaking(level: int = logging.INFO) -> Iterator[logging.Logger]:
    logger, console = logging.getLogger("sage"), _Console(level)
    logger.setLevel(logging.INFO)
    logger.addHandler(console)
    try:
        yield logger
    finally:
        logger.removeHandler(console)
