"""A machine with NVIDIA cards, as far as NVML tells."""

from types import SimpleNamespace

import pynvml

UUIDS = [f"GPU-{start}-1111-2222-3333-444455556666" for start in ("aaaa0000", "aaaa1111", "cccc2222")]
NAMES = ["Tesla T4", "NVIDIA H100 80GB HBM3", "NVIDIA GeForce GTX 1080"]


def failing(code):
    def call(*_):
        raise pynvml.NVMLError(code)

    return call


def install_cards(monkeypatch, count=3):
    """A card's handle is its number. What is not listed here is not supported."""
    for name in vars(pynvml):
        if name.startswith(("nvmlDevice", "nvmlSystem")):
            monkeypatch.setattr(pynvml, name, failing(pynvml.NVML_ERROR_NOT_SUPPORTED))
    calls = {
        "nvmlDeviceGetCount": lambda: count,
        "nvmlDeviceGetHandleByIndex": lambda number: number,
        "nvmlDeviceGetName": NAMES.__getitem__,
        "nvmlDeviceGetUUID": UUIDS.__getitem__,
        "nvmlDeviceGetPciInfo": lambda handle: SimpleNamespace(domain=0, bus=0x3B + handle, device=0),
        "nvmlDeviceGetCudaComputeCapability": [(7, 5), (9, 0), (6, 1)].__getitem__,
        "nvmlDeviceGetPowerUsage": lambda handle: 250_000,
        "nvmlDeviceGetMaxClockInfo": lambda handle, clock: 1590 if clock == pynvml.NVML_CLOCK_SM else 5001,
        "nvmlSystemGetCudaDriverVersion": lambda: 12040,
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    monkeypatch.setattr("pylucas.device.cards._start_nvml", lambda: None)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
