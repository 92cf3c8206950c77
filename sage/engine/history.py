"""Everything that a run has logged, across its restarts."""

import json
from contextlib import suppress
from pathlib import Path

from sage.files import replacing


class History:
    """A line of JSON for each row. What came after the step that a run resumes at is dropped."""

    def __init__(self, path: Path, step: int) -> None:
        self.path = path
        self.rows: list[dict[str, float]] = []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):  # a kill may have cut the last line short
                if (row := json.loads(line))["step"] <= step:
                    self.rows.append(row)
        self._tidy = False

    def add(self, step: int, values: dict[str, float]) -> None:
        self.rows.append(row := {"step": step, **values})
        if self._tidy:
            with self.path.open("a") as file:
                file.write(json.dumps(row) + "\n")
            return
        with replacing(self.path) as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in self.rows))
        self._tidy = True
