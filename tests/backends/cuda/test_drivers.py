"""Drivers and GPUs other than this machine's, through a stand-in for NVIDIA's library."""

import ctypes
import runpy
import subprocess
from pathlib import Path

import pytest

import towpath as tp
from towpath.backends import registry
from towpath.backends.cpu import c_compiler
from towpath.backends.cuda import libcuda, nvrtc
from towpath.runtime.core import devices


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "stand_in.so"
    source = Path(__file__).with_name("stand_in_driver.c")
    subprocess.run([*c_compiler.command(), "-shared", "-fPIC", source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


@pytest.fixture
def machine(stand_in, monkeypatch):
    """Gives this process a driver of some version, GPUs of some architecture, and perhaps another NVRTC."""
    load = ctypes.CDLL

    def install(version, architecture, nvrtc_major=13):
        monkeypatch.setenv("DRIVER_VERSION", str(version))
        monkeypatch.setenv("ARCHITECTURE", str(architecture))
        monkeypatch.setattr(nvrtc, "version", lambda: (nvrtc_major, 2))
        monkeypatch.setattr(nvrtc, "architectures", lambda: {12: [50, 60, 70, 75, 90], 13: [75, 90, 100]}[nvrtc_major])

    nvrtc.version()  # The real one is loaded first.
    monkeypatch.setattr(ctypes, "CDLL", lambda name, *rest: stand_in if name == "libcuda.so.1" else load(name, *rest))
    monkeypatch.setattr(libcuda, "driver", libcuda.Libcuda)
    monkeypatch.delenv("TOWPATH_DEVICE", raising=False)
    return install


@pytest.mark.parametrize("setup", [(12000, 90, 12), (12020, 70, 12), (13000, 70, 12), (13000, 90, 12), (13000, 75, 13)])
def test_a_usable_gpu_is_the_default(machine, setup):
    machine(*setup)
    assert str(devices.choose_default()) == "cuda:0"


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ((11080, 80, 12), "is for CUDA 11. Install version 525"),
        ((12080, 90, 13), r"NVRTC 13.2 is installed.*driver is for CUDA 12.*pip uninstall.*\[cuda12\]"),
        ((13000, 70, 13), r"capability 7.0, which NVRTC 13.2 does not compile for.*\[cuda12\]"),
        ((12080, 100, 12), "capability 10.0, which NVRTC 12.2 does not.*--upgrade nvidia-cuda-nvrtc-cu12"),
        ((12020, 60, 12), "capability 6.0, which is too old"),
    ],
)
def test_a_mismatch_is_named_with_its_fix(machine, setup, message):
    machine(*setup)
    with pytest.raises(tp.DeviceError, match=f"(?s){message}"):
        tp.init("cuda")
    with pytest.warns(RuntimeWarning, match=f"(?s){message}"):
        assert devices.choose_default() == devices.CPU


def test_an_unusable_gpu_gets_one_warning_that_names_the_fix(machine, monkeypatch):
    def missing():
        raise tp.CompileError(f"no NVRTC. {nvrtc.HOW_TO_INSTALL}")

    machine(13000, 90)
    monkeypatch.setattr(nvrtc, "version", missing)
    with pytest.warns(RuntimeWarning, match="cuda extra") as warned:
        assert [str(tp.zeros(1).device) for _ in range(2)] == ["cpu", "cpu"]
    assert len(warned) == 1


def test_info_says_why_a_gpu_is_unusable(machine):
    machine(12040, 80, 13)
    lines = list(libcuda.driver().describe())
    assert lines[0] == "a driver for CUDA 12.4" and lines[2].startswith("unusable: NVRTC 13.2")


def test_the_oldest_driver_names_its_limit_on_arguments(machine, monkeypatch):
    machine(12000, 80, 12)
    driver = libcuda.driver()
    tp.init("sim")
    monkeypatch.setattr(registry.driver_for("sim"), "load", driver.load)
    with pytest.raises(tp.CompileError, match=r"(?s)allows 4,096.*version 530"):
        tp.parallel_reduce(1, lambda i, numbers: numbers[0] + numbers[511], (1.0,) * 512)


@pytest.mark.parametrize(
    ("version", "architecture", "release"),
    [(12020, 90, "12"), (13000, 70, "12"), (13000, 75, "13"), (13010, 120, "13")],
)
def test_make_chooses_packages_by_the_driver(machine, version, architecture, release):
    machine(version, architecture)
    assert runpy.run_path(str(Path(__file__).parents[3] / "tools" / "cuda_release.py"))["release"]() == release


@pytest.mark.parametrize(("status", "direct"), [(0, True), (704, True), (711, False), (217, False), (2, False)])
def test_the_drivers_answers_about_peer_access(machine, monkeypatch, status, direct):
    machine(12000, 80)
    driver = libcuda.driver()
    assert driver.can_reach(0, 1) and not driver.can_reach(1, 1)
    monkeypatch.setenv("PEER_STATUS", str(status))
    assert driver.enable_peer_access(1 << 40) is direct
    monkeypatch.setenv("PEER_STATUS", "700")
    with pytest.raises(tp.DeviceError, match="fatal"):
        driver.enable_peer_access(1 << 40)
