"""A sheet of augmented training examples, drawn from the very targets that the loss gets."""

import logging
from pathlib import Path

from PIL import Image

from sage.data.marks import is_marked
from sage.data.split import Dataset
from sage.engine.cluster.group import Group
from sage.engine.recipe import load_recipe
from sage.engine.runner import make_stream
from sage.errors import SageError
from sage.inference.drawings import save_marked
from sage.tasks import get_task

logger = logging.getLogger(__name__)

COLUMNS, ROWS, GAP = 4, 3, 4


def write_preview(dataset: Dataset, task_name: str, path: Path) -> None:
    if path.suffix.lower() != ".png" or (path.exists() and not is_marked(path)):
        raise SageError(f"--preview takes the name of a new .png file, which {path} is not.")
    task = get_task(task_name)
    stream = make_stream(load_recipe(task_name), task.arranged(dataset), Group())
    examples = map(stream.example, range(COLUMNS * ROWS))
    panels = [task.draw_example(example, dataset.classes) for example in examples]
    width, height = panels[0].width + GAP, panels[0].height + GAP
    sheet = Image.new("RGB", (COLUMNS * width - GAP, ROWS * height - GAP), "white")
    for number, panel in enumerate(panels):
        sheet.paste(panel, (number % COLUMNS * width, number // COLUMNS * height))
    save_marked(sheet, path)
    logger.info(f"Wrote {path}")
