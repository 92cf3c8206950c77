"""One self-contained page: no script, and nothing fetched."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files

from PIL import Image

from sage.report.charts import Series, bars, card, heat_table, line_chart

PICTURE_SIDE = 512
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"

History = Sequence[Mapping[str, float]]
"""Rows of named values, each with its "step"."""


@dataclass
class Case:
    title: str
    labels: Image.Image
    prediction: Image.Image

    def __post_init__(self) -> None:
        for picture in (self.labels, self.prediction):
            picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))


@dataclass
class Run:
    title: str
    facts: Sequence[str]
    steps: int
    history: History
    metrics: Mapping[str, float]  # the latest, with each class's
    headline: Sequence[str]
    schedules: Mapping[str, Series]
    layers: Sequence[int] = ()
    layer_weights: Mapping[str, Sequence[float]] = field(default_factory=dict)
    cases: Sequence[Case] = ()
    notes: Sequence[str] = ()


def render(run: Run) -> str:
    def chart(title: str, names: Mapping[str, str]) -> str:
        lines = {
            label: [(row["step"], row[name]) for row in run.history if name in row]
            for name, label in names.items()
        }
        return line_chart(title, lines, run.steps)

    logged = dict.fromkeys(name for row in run.history for name in row)
    terms = {name: name.removeprefix("loss/") for name in logged if name.startswith("loss/")}
    others = {n: n for n in logged if "/" in n and not n.startswith(("loss/", "val/"))}
    scores = [card(name, f"<b>{run.metrics[name]:.3f}</b>") for name in run.headline]
    validation = chart("Validation", {f"val/{name}": name for name in run.headline})
    learning = [
        chart("Loss", {"loss": "total"}),
        chart("Loss terms", terms),
        chart("Gradient norm, before clipping", {"gradient_norm": "norm"}),
        chart("Also logged", others),
        chart("Learning rate", {"lr": "of the head"}),
        line_chart("Schedules", run.schedules, run.steps),
        heat_table("Learned weights of the ViT's layers", run.layer_weights, run.layers)
        * bool(run.layers),
    ]
    speed = [
        chart("Images a second", {"images_per_s": "all devices"}),
        chart("Share of the time spent waiting for data", {"data_wait": "waiting"}),
        chart("Peak memory, GiB", {"memory_gib": "first device"}),
    ]
    notes = "".join(f"<li>{escape(note)}</li>" for note in run.notes)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f"<title>{escape(run.title)}</title>"
        f"<style>{files(__package__).joinpath('style.css').read_text()}</style></head><body>"
        f"<header><h1>{escape(run.title)}</h1><p>{escape(' · '.join(run.facts))}</p></header>"
        + _section("", scores, "scores")
        + _section("Scores", [validation, *_by_class(run.metrics)])
        + _section("Learning", learning)
        + _section("Speed", speed)
        + _section("Validation images, the worst first", [*map(_case, run.cases)], "cases")
        + (notes and f'<h2>Notes on the data</h2><div class="card"><ul>{notes}</ul></div>')
        + "</body></html>\n"
    )


def _section(title: str, cards: Sequence[str], kind: str = "") -> str:
    body = "".join(cards)
    return body and f'{title and f"<h2>{title}</h2>"}<section class="{kind}">{body}</section>'


def _by_class(metrics: Mapping[str, float]) -> list[str]:
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for key, value in metrics.items():
        metric, slash, name = key.partition("/")
        if slash:
            groups[metric][name] = value
    return [bars(f"{metric} of each class", values) for metric, values in groups.items()]


def _case(case: Case) -> str:
    figures = []
    for caption, picture in (("Labels", case.labels), ("Prediction", case.prediction)):
        picture.save(content := io.BytesIO(), "JPEG", quality=85)
        source = f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
        figures.append(
            f'<figure><img alt="{caption}" src="{source}">'
            f"<figcaption>{caption}</figcaption></figure>"
        )
    return card(case.title, f'<div class="pair">{"".join(figures)}</div>')
