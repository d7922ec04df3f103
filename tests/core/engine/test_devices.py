import pytest
import torch

from fsl_tui.core import devices
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import DeviceChoice


def pretend(monkeypatch, gpus, mps):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)


@pytest.mark.parametrize(
    ("gpus", "mps", "order"),
    [(2, True, ["cuda:0", "cuda:1", "mps", "cpu"]), (0, True, ["mps", "cpu"]), (0, False, ["cpu"])],
)
def test_cuda_goes_before_mps_and_mps_before_the_cpu(monkeypatch, gpus, mps, order):
    pretend(monkeypatch, gpus, mps)
    assert devices.available_devices() == order


def test_an_absent_device_is_refused(monkeypatch):
    pretend(monkeypatch, gpus=0, mps=True)
    devices.require_device(DeviceChoice.MPS)
    with pytest.raises(InputError, match="no CUDA device"):
        devices.require_device(DeviceChoice.CUDA)


@pytest.mark.parametrize("has_it", [True, False])
def test_bf16_is_used_only_where_the_processor_has_it(monkeypatch, has_it):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True, "avx512_bf16": has_it})
    assert devices.Compute.on("cpu").precision == ("bfloat16" if has_it else "float32")
