import pytest
import torch

from sage.data.batch import Batch
from sage.device import select_device
from sage.inference.network import RECORD_AFTER, Network
from sage.ops import deformable
from sage.tasks import TASKS, get_task
from tests.engine.recording import RecordingCpu
from tests.helpers import tiny_model, tiny_recipe


def batches(count):
    return [
        Batch(
            {
                "images": torch.randint(256, (1, 64, 64, 3)).byte(),
                "extents": torch.rand(1, 2) / 2 + 0.5,
            }
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize("name", [name for name in TASKS if not get_task(name).refusal])
def test_replays_and_cast_layers_change_no_output(generated, monkeypatch, name):
    monkeypatch.setitem(deformable.forms.chosen, "cpu", deformable.plain.attend)
    model = tiny_model(tiny_recipe(name=name), get_task(name).read(generated(name)).classes)
    inputs, recording = batches(RECORD_AFTER + 1), RecordingCpu()
    for device in (recording, select_device("cpu", "bf16")):
        found = [*map(Network(model, device), inputs)]
        with torch.no_grad(), device.autocast():
            torch.testing.assert_close(found, [*map(model, inputs)], rtol=0, atol=0)
    assert recording.replays == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graphs_predict_as_eager_calls_do():
    network = Network(tiny_model(tiny_recipe()), select_device("cuda", "fp32"))
    inputs = batches(RECORD_AFTER + 2)
    found = [network(batch)["scores"] for batch in inputs]
    assert network.recorder is not None
    torch.testing.assert_close(found, [network._run(batch)["scores"] for batch in inputs])
