"""Reads a GPU's sensors through NVML, and changes nothing. What can't be read is None. Only for use in a child."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

from pytest_halide_tune.devices.device import CudaInfo
from pytest_halide_tune.devices.sensor_readings import PytestProcess, SensorReadings

Answer = TypeVar("Answer")

# The bits of nvmlClocksEventReasons. Their names in pynvml differ between versions.
REASONS = {
    "GpuIdle": 0x1,
    "ApplicationsClocksSetting": 0x2,
    "SwPowerCap": 0x4,
    "HwSlowdown": 0x8,
    "SyncBoost": 0x10,
    "SwThermalSlowdown": 0x20,
    "HwThermalSlowdown": 0x40,
    "HwPowerBrakeSlowdown": 0x80,
    "DisplayClockSetting": 0x100,
}


def _ask(*functions: str, of: tuple[Any, ...] = (), read: Callable[[Any], Answer]) -> Answer | None:
    """The first answer. Drivers and pynvml each lack either a query's older name or its newer one."""
    for function in functions:
        try:
            return read(getattr(pynvml, function)(*of))
        except (pynvml.NVMLError, AttributeError):
            continue
    return None


def _start() -> bool:
    return bool(_ask("nvmlInit", read=lambda _: True))


def driver_version() -> str | None:
    return _ask("nvmlSystemGetDriverVersion", read=str) if _start() else None


class Sensors:
    def __init__(self, card: CudaInfo) -> None:
        self._seen = 0
        self._card = self._instance = None
        if _start():
            # Clocks and temperature belong to the whole card, and processes to a MIG instance.
            self._card = _ask("nvmlDeviceGetHandleByPciBusId", of=(card.bus_id,), read=lambda handle: handle)
            self._instance = _ask("nvmlDeviceGetHandleByUUID", of=(card.uuid,), read=lambda handle: handle)

    def clock(self) -> int | None:
        """The SMs' clock just now, in MHz. What is holding it down is noted for the readout."""
        self._seen |= self._reasons() or 0
        return _ask("nvmlDeviceGetClockInfo", of=(self._card, pynvml.NVML_CLOCK_SM), read=int) if self._card else None

    def read(self, pytest: PytestProcess) -> SensorReadings:
        def number(*functions: str, which: tuple[int, ...] = ()) -> int | None:
            return _ask(*functions, of=(self._card, *which), read=int) if self._card else None

        milliwatts, reasons = number("nvmlDeviceGetPowerUsage"), self._reasons()
        return SensorReadings(
            sm_clock_mhz=self.clock(),
            memory_clock_mhz=number("nvmlDeviceGetClockInfo", which=(pynvml.NVML_CLOCK_MEM,)),
            temperature_c=number(
                "nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV", which=(pynvml.NVML_TEMPERATURE_GPU,)
            ),
            power_w=None if milliwatts is None else milliwatts / 1000,
            throttle_reasons=None
            if reasons is None
            else tuple(name for name, bit in REASONS.items() if bit & (reasons | self._seen)),
            other_processes=self._others(pytest),
        )

    def _reasons(self) -> int | None:
        names = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
        return _ask(*names, of=(self._card,), read=int) if self._card else None

    def _others(self, pytest: PytestProcess) -> int | None:
        if not (handle := self._instance or self._card):
            return None
        names = ("nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetComputeRunningProcesses_v2")
        if (pids := _ask(*names, of=(handle,), read=lambda found: [process.pid for process in found])) is None:
            return None
        if os.getpid() in pids:
            return sum(pid not in (os.getpid(), pytest.pid) for pid in pids)
        # In a container, processes are listed under the host's ids for them, so ours can only be counted.
        return max(0, len(pids) - 1 - pytest.has_context)
