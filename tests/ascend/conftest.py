import pytest
from torch.utils import backend_registration

from tests.ascend.standin import process


@pytest.fixture(scope="session")
def on_npu():
    """Call a function in the one process that has the stand-in device."""
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot add a device from Python")
    with process.start() as worker:
        yield lambda function, *args: worker.submit(function, *args).result()
