"""Recipes: MMEngine config files, with command-line options on top, checked as a whole."""

import copy
import math
from pathlib import Path
from typing import Any, Literal, cast

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

import sage
from sage.data.sample import Classes
from sage.data.settings import DataSettings
from sage.data.warp import ImageSettings
from sage.engine.cluster.group import STUCK_AFTER
from sage.engine.optimizer import OptimizerSettings, ScheduleSettings
from sage.errors import SageError, first_line
from sage.models.backbone import BACKBONES, swin
from sage.models.backbone.vit import is_vit_name
from sage.models.file import read_spec
from sage.models.heads import HEADS
from sage.models.model import ModelSpec
from sage.models.sizes import SIZES
from sage.settings import Settings, parse
from sage.tasks import get_task

STAND_INS = {"model.size": "s", "image.size": 384, "train.batch": 8, "train.steps": 2000}
"""The settings that may be "auto", and what they are where there is no dataset, as in `bench`."""


class ModelSettings(Settings):
    size: str = "s"
    encoder: str | None = None
    """SAGE's backbone, "sage", or a paper's own: "swin" or "vit"."""
    family: Literal["dinov2", "dinov3", "plain"] = "dinov2"
    weights: str = "pretrained"
    """For the encoder: "pretrained", "none", a timm name, or a file."""
    init: str | None = None
    """A model file to start from, in place of `weights`."""
    backbone: dict[str, Any] = Field(default_factory=dict)
    """`backbone` and `head` hold what differs from the size's row in the table."""
    head: dict[str, Any] = Field(default_factory=dict)

    @field_validator("size")
    @classmethod
    def _known(cls, size: str) -> str:
        if size not in SIZES:
            raise ValueError(f"must be one of {', '.join(SIZES)}")
        return size

    @field_validator("weights", mode="before")
    @classmethod
    def _none_is_a_word(cls, weights: Any) -> Any:
        return "none" if weights is None else weights


class TrainSettings(Settings):
    steps: PositiveInt | None = None
    epochs: PositiveFloat = 12
    """Used when there are no `steps`."""
    batch: PositiveInt = 8
    """Images a step, over all devices."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    ema: float | None = Field(default=None, gt=0, lt=1)
    """The decay of an average of the weights, which is then what is scored and saved."""

    def total_steps(self, images: int) -> int:
        return self.steps or math.ceil(self.epochs * images / self.batch)


class RuntimeSettings(Settings):
    """How a run is carried out. These may change when it is resumed."""

    device: str = "auto"
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    zero: Literal[0, 1, 2, 3] = 0
    """DeepSpeed's ZeRO stage; 0 is plain data parallelism."""
    micro_batch: PositiveInt | None = None
    """The most images that a device takes at once. Gradients accumulate up to the batch."""
    activation_checkpointing: bool = False
    compile: bool | Literal["auto"] = "auto"
    graphs: bool | Literal["auto"] = "auto"
    workers: NonNegativeInt | None = None
    evaluations: PositiveInt = 4
    """How many times the model is scored, the last time at the end."""
    checkpoint_every: PositiveInt | None = None
    """In steps; by default a tenth of the run, but from 50 to 1,000."""
    keep_checkpoints: PositiveInt = 2
    log_every: PositiveInt = 20
    profile_step: PositiveInt | None = None
    """Write a trace of this step to the work directory."""
    stuck_after: PositiveFloat = STUCK_AFTER
    """Seconds without progress on any rank, after which a job of several is ended."""


class Recipe(Settings):
    task: str
    work_dir: str
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    image: ImageSettings = ImageSettings()
    train: TrainSettings = TrainSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    runtime: RuntimeSettings = RuntimeSettings()
    # These three mean what they do in any MMEngine config.
    custom_imports: dict[str, Any] | None = None
    custom_hooks: list[dict[str, Any]] | None = None
    visualizer: dict[str, Any] | None = None
    automatic: tuple[str, ...] = ()
    """The settings that were written as "auto". They hold stand-ins until a run has chosen."""

    def spec(self, classes: Classes, **data: Any) -> ModelSpec:
        """`data` is what the model file records of its dataset."""
        model = self.filled_in().model
        return ModelSpec(
            task=self.task,
            size=self.model.size,
            image=self.image,
            backbone=cast(Any, model.backbone),
            head_type=get_task(self.task).head_type,
            head=model.head,
            classes=classes,
            data=DataSettings(labels=self.data.labels, score_on=self.data.score_on, **data),
        )

    @property
    def vit_weights(self) -> bool | Path:
        """As `Model` takes them."""
        weights = "none" if self.model.init else self.model.weights
        return weights == "pretrained" if weights in ("pretrained", "none") else Path(weights)

    def filled_in(self) -> "Recipe":
        return _with_model_filled_in(self, "the recipe")

    def changed(self, changes: dict[str, Any]) -> "Recipe":
        """A copy with other values under these dotted keys."""
        return parse(Recipe, _apply(self.model_dump(), changes), "the recipe")


def bundled_recipes() -> dict[str, Path]:
    package = Path(sage.__file__).parent
    installed = package / "configs"
    folder = installed if installed.is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def load_recipe(name: str, options: dict[str, Any] | None = None) -> Recipe:
    """Read a file or a bundled recipe. `options` have dotted keys, and go before the file."""
    options = options or {}
    path = Path(name) if Path(name).is_file() else bundled_recipes().get(name)
    if path is None:
        names = ", ".join(bundled_recipes())
        raise SageError(f"The recipe '{name}' is neither a file nor one of: {names}.")
    try:
        written = Config.fromfile(str(path)).to_dict()
    except Exception as error:
        kind = type(error).__name__
        raise SageError(f"Cannot read the recipe {path}: {kind}: {first_line(error)}") from None
    values: dict[str, Any] = {"work_dir": f"work_dirs/{path.stem}"}
    if loaders := {"train_dataloader", "val_dataloader", "test_dataloader"} & written.keys():
        written = {key: value for key, value in written.items() if key not in loaders}
        written = _merge({"data": {"root": str(path)}}, written)  # see sage.data.formats.mm
    values |= {key: value for key, value in written.items() if not key.startswith("_")}

    options = _implied_by_weights(values, options) | options
    if size := SIZES.get(str(options.get("model.size"))):
        options = size.recipe | options
    if "train.epochs" in options:
        options = {"train.steps": None} | options
    if "image.size" in options:  # a recipe's test size suits only its own training size
        options = {"image.test_size": None} | options
    source = f"the recipe {name} or its options"
    recipe = parse(Recipe, _with_stand_ins(_apply(values, options)), source)
    try:
        import_modules_from_strings(**recipe.custom_imports or {"imports": None})
    except (ImportError, TypeError) as error:
        raise SageError(f"Bad custom_imports in {source}: {first_line(error)}") from None
    filled = _with_model_filled_in(recipe, source)
    return recipe if "model.size" in recipe.automatic else filled


def _implied_by_weights(values: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """A model to start from sets the size and the encoder, and named weights an automatic size."""
    model = _apply(values, options).get("model")
    if not isinstance(model, dict) or "model.size" in options:
        return {}
    automatic, weights = model.get("size") == "auto", model.get("weights")
    if (init := model.get("init")) and "model.weights" not in options:
        if not automatic and "model.init" not in options:
            return {}
        spec, part = read_spec(Path(str(init))), "swin" if model.get("encoder") == "swin" else "vit"
        encoder = spec.backbone.model_dump().get(part)
        return {"model.size": spec.size} | ({f"model.backbone.{part}": encoder} if encoder else {})
    if automatic and weights not in ("pretrained", "none", None):
        named = (key for key in ("b", "l") if f"_{SIZES[key].name}_" in str(weights))
        return {"model.size": next(named, "s")}
    return {}


def _with_stand_ins(values: dict[str, Any]) -> dict[str, Any]:
    def written(key: str) -> Any:
        part: Any = values
        for name in key.split("."):
            part = part.get(name) if isinstance(part, dict) else None
        return part

    automatic = [key for key in STAND_INS if written(key) == "auto"]
    changes = {key: STAND_INS[key] for key in automatic}
    if "train.steps" in automatic and written("train.epochs"):
        automatic.remove("train.steps")
        changes["train.steps"] = None
    if get_task(str(values.get("task"))).finds_boxes and not written("data.folder"):
        # A detector for the user's own data also adapts to specks, and to crowds.
        automatic += ["image.fit"] * ("image.size" in automatic and not written("image.fit"))
        automatic += ["model.head.queries"] * (not written("model.head.queries"))
    return _apply(values, changes | {"automatic": automatic})


def _with_model_filled_in(recipe: Recipe, source: str) -> Recipe:
    """Spell out every setting of the model, so that the saved config is complete."""
    model, task = recipe.model, get_task(recipe.task)
    if recipe.image.fit not in task.fits:
        raise SageError(f"In {source}, image.fit must be one of: {', '.join(task.fits)}.")
    size, weights = SIZES[model.size], model.weights
    kind = model.encoder or task.backbones[0]
    if kind not in task.backbones:
        raise SageError(f"In {source}, model.encoder must be one of: {', '.join(task.backbones)}.")
    values = _merge(size.backbone(kind, model.family), model.backbone)
    part, is_name = ("swin", swin.NAME.fullmatch) if kind == "swin" else ("vit", is_vit_name)
    if is_name(weights):
        values[part], weights = (
            _merge(model.backbone.get(part, {}), {"name": weights}),
            "pretrained",
        )
    backbone = parse(BACKBONES[kind][0], values, source, ("model", "backbone"))
    if weights == "pretrained" and (values[part].get("width") or values[part].get("depth")):
        weights = "none"  # nobody has published weights for a reshaped model

    values = _merge(size.heads.get(task.head_type, {}), model.head, task.head_settings)
    head = parse(HEADS[task.head_type].settings_type, values, source, ("model", "head"))
    filled = {"weights": weights, "backbone": backbone.model_dump(), "head": head.model_dump()}
    return recipe.model_copy(update={"model": model.model_copy(update=filled)})


def _apply(values: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    for key, value in options.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        values = _merge(values, value)
    return values


def _merge(*layers: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = _merge(merged[key], value) if both else copy.deepcopy(value)
    return merged
