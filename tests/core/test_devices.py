"""Devices and their errors, with stand-ins for the hardware."""

import errno

import pytest
import torch
from torch import nn

from fsl_tui.core import devices
from fsl_tui.core.devices import Compute, available_devices, compute_for, device_troubles
from fsl_tui.core.engine.training import Trainer
from fsl_tui.core.errors import InputError, JobError, OutOfMemory, memory_reported
from fsl_tui.core.learners.learner import build
from fsl_tui.core.learners.sampling import Batch
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.jobs import Network, Optimiser
from tests import stand_ins
from tests.helpers import FLOAT32

CPU = FLOAT32.device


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


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"names": ["V100"]}, "V100 .* too old .*/cu126"),
        ({"names": ["GTX 1080"]}, "compute capability 6.1. is too old"),
        ({"names": ["K80"]}, "too old .* No build supports it"),
        ({"names": ["next"]}, "too new .* newer build"),
        ({"names": [], "warning": stand_ins.OLD_DRIVER}, "driver is too old .* 580 or later"),
        ({"names": [], "warning": "CUDA initialization: CUDA unknown error"}, "can't start .CUDA unknown"),
        ({"names": [], "built": []}, "built for the CPU alone"),
    ],
)
def test_a_gpu_that_cant_be_used_is_refused_or_passed_over_with_the_cause(monkeypatch, machine, words):
    options = {name: value for name, value in machine.items() if name != "names"}
    stand_ins.gpus(monkeypatch, *machine["names"], **options)
    monkeypatch.setattr("shutil.which", lambda _: "nvidia-smi")
    with pytest.raises(InputError, match=words) as refused:
        compute_for(DeviceChoice.CUDA, pytest.fail)
    said = []
    assert compute_for(DeviceChoice.AUTO, said.append).device == CPU
    assert said == ["The work runs on the CPU. " + str(refused.value).partition("can. ")[2]]
    assert compute_for(DeviceChoice.CPU, pytest.fail).device == CPU


def test_only_the_old_gpu_of_several_is_left_out(monkeypatch):
    stand_ins.gpus(monkeypatch, "T4", "V100", "RTX 4090")
    assert available_devices() == ["cuda:0", "cuda:2", "cpu"] and len(device_troubles()) == 1


@pytest.mark.parametrize(("name", "built"), [("next", ["sm_90", "compute_90"]), ("V100", ["gfx90a"])])
def test_code_that_the_driver_compiles_and_amds_builds_are_accepted(monkeypatch, name, built):
    stand_ins.gpus(monkeypatch, name, built=built)
    assert (available_devices(), device_troubles()) == (["cuda:0", "cpu"], [])


def test_a_machine_with_no_gpu_or_a_hidden_one_has_no_trouble(monkeypatch):
    stand_ins.gpus(monkeypatch)
    assert device_troubles() == []
    stand_ins.gpus(monkeypatch, warning=stand_ins.OLD_DRIVER)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device_troubles() == []


@pytest.mark.parametrize(
    ("release", "fast"), [("2.11.0", False), ("2.13.1", False), ("2.14.0", True), ("2.100.0+cpu", True)]
)
def test_mps_gets_channels_last_only_once_its_batchnorm_is_right(monkeypatch, release, fast):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(release))
    assert (devices.layout(torch.device("mps")) is torch.channels_last) == fast
    assert devices.layout(CPU) is torch.channels_last


def gradients(arch, backbone):
    model = build(Network(arch=arch, backbone=backbone, seed=0, image_size=24), CPU).train()
    images = torch.rand(4, 24, 24, 3, generator=torch.Generator().manual_seed(0))
    Trainer(model, Optimiser(rule="sgd", momentum=0.9)).update(Batch.by_class(images, 1, 2, 1))
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "backbone"), [("proto", None), ("relation", None), ("proto", "resnet12")])
def test_gradients_are_right_where_batchnorm_is_known_to_be_wrong(monkeypatch, arch, backbone):
    right = gradients(arch, backbone)
    stand_ins.wrong_batchnorm(monkeypatch)
    assert (gradients(arch, backbone) - right).norm() > 0.3 * right.norm()
    monkeypatch.setitem(devices._WRONG_BATCHNORM, "cpu", (99, 0))
    assert (gradients(arch, backbone) - right).norm() < 0.02 * right.norm()


def test_so_are_those_of_a_users_part_that_permutes_its_maps(monkeypatch):
    def gradient():
        maps = torch.rand(2, 3, 3, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
        nn.BatchNorm2d(4)(maps.permute(0, 3, 1, 2)).pow(3).sum().backward()
        return maps.grad

    right = gradient()
    stand_ins.wrong_batchnorm(monkeypatch)
    monkeypatch.setitem(devices._WRONG_BATCHNORM, "cpu", (99, 0))
    with Compute.on("cpu").in_force():
        torch.testing.assert_close(gradient(), right, atol=1e-3, rtol=0)
    assert not torch.allclose(gradient(), right, atol=1e-3)


def test_float32_convolutions_arent_rounded_to_tf32_and_the_callers_setting_comes_back():
    with FLOAT32.in_force():
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_the_settings_of_a_job_end_with_it():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with devices.reproducibly():
        assert torch.get_num_threads() == 1 and torch.backends.cudnn.deterministic
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("error", "whose"),
    [
        (torch.OutOfMemoryError("Tried to allocate 20.00 MiB"), "GPU"),
        (RuntimeError("CUDA error: out of memory"), "GPU"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), "GPU"),
        (RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)"), "GPU"),
        (MemoryError(), "machine"),
        (OSError(errno.ENOMEM, "no room"), "machine"),
    ],
)
def test_running_out_of_memory_is_told_as_that_even_under_another_error(error, whose):
    with pytest.raises(OutOfMemory, match=f"The {whose} ran out of memory while loading"):  # noqa: SIM117
        with memory_reported("loading"):
            raise InputError("The model is damaged.") from error


def test_the_cpus_real_refusal_is_recognised_and_a_name_that_sounds_like_it_isnt():
    with pytest.raises(OutOfMemory, match="machine"), memory_reported():
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(JobError, match="no class"), memory_reported():
        raise JobError("There is no class 'CUDA out of memory'.")
