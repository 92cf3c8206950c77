import os
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

from sage.errors import SageError
from sage.models.file import load_model, read_model, write_model
from tests.helpers import assert_same, stream_of, tiny_model, tiny_recipe


@pytest.mark.parametrize("progress", [0.7, 1.0])
def test_a_loaded_model_predicts_the_same(shapes, tmp_path, progress):
    recipe = tiny_recipe()
    model, (batch,) = tiny_model(recipe).eval(), stream_of(recipe, shapes)[0]
    model.set_progress(progress)
    write_model(tmp_path / "model.safetensors", model.spec, model.state_dict())
    loaded = load_model(tmp_path / "model.safetensors")
    assert loaded.spec.classes == model.spec.classes
    assert_same(loaded(batch), model(batch))


def test_a_pickle_is_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(Trap(), tmp_path / "model.safetensors")
    with pytest.raises(SageError, match="not a model file"):
        load_model(tmp_path / "model.safetensors")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda spec, trap: spec.update(head_type="os.mkdir", head={"path": trap}), "head_type"),
        (lambda spec, trap: spec["head"].update(type="os.mkdir", path=trap), "unknown setting"),
        (lambda spec, trap: spec["backbone"]["vit"].update(name=f"local-dir:{trap}"), "vit.name"),
        (lambda spec, trap: spec["backbone"]["vit"].update(depth=10**9), "vit.depth"),
        (lambda spec, trap: spec["head"].update(decoder_layers=1), "do not fit"),
    ],
)
def test_a_description_can_name_only_our_parts(model_file, tmp_path, change, message):
    header, tensors = read_model(model_file)
    change(header["spec"], str(tmp_path / "ran"))
    forged = SimpleNamespace(model_dump=lambda: header["spec"])
    write_model(tmp_path / "model.safetensors", forged, tensors)
    with pytest.raises(SageError, match=message):
        load_model(tmp_path / "model.safetensors")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [(None, "not a SAGE model"), ({"sage": '{"format": 99}'}, "newer SAGE")],
)
def test_foreign_files_are_named_as_such(tmp_path, metadata, message):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors", metadata)
    with pytest.raises(SageError, match=message):
        load_model(tmp_path / "other.safetensors")
