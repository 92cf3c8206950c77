"""Where each input's drawing goes. SAGE marks its own files, and replaces no others."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sage.data.marks import MARK, is_results
from sage.errors import SageError, some
from sage.inference.sources import files_at
from sage.inference.video import is_video

RESULTS = "predictions.json"


def plan_drawings(inputs: Sequence[Path], out: Path) -> dict[Path, Path]:
    """For each input, its drawing. No two share a file."""
    sources = _list_inputs(inputs)
    if (out / RESULTS).exists() and not is_results(out / RESULTS):
        raise SageError(f"{out / RESULTS} was not written by SAGE. Choose another --out.")
    others = files_at(out) if out.is_dir() else []
    taken = {_place(path) for path in (*sources, *others)}
    taken |= {str(path.parent.resolve()).casefold() for path in others}  # a video's label maps
    plan = {}
    for path, name in sources.items():
        suffix, copy = ".mp4" if is_video(path) else ".jpg", 1
        drawing = (out / name).with_suffix(suffix)
        while (key := _place(drawing)) in taken:
            copy += 1
            drawing = drawing.with_name(f"{name.stem}_{copy}{suffix}")
        taken.add(key)
        plan[path] = drawing
    return plan


def save_marked(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    mark = PngInfo()
    mark.add_text("Comment", MARK)
    picture.save(path, quality=92, comment=MARK, pnginfo=mark, compress_level=2)


def _list_inputs(inputs: Sequence[Path]) -> dict[Path, Path]:
    """Each one's name below its input folder."""
    names = {
        path: Path(path.name) if path == source else path.relative_to(source)
        for source in inputs
        for path in files_at(source)
    }
    if not names:
        raise SageError(f"There are no images or videos in {some(inputs)}.")
    return names


def _place(path: Path) -> str:
    """Without the suffix, since a drawing may have a label map of the same name beside it."""
    return str(path.resolve().with_suffix("")).casefold()
