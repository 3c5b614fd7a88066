"""Has rounds taken again when the GPU's clock fell during them. Only for use in a child."""

import time
from dataclasses import replace

from pytest_halide_tune.devices.device import CudaInfo
from pytest_halide_tune.devices.sensor_readings import PytestProcess, SensorReadings

# For each process. Paired samples are still fair on a card that stays slow.
MOST_DROPPED_ROUNDS = 20
_COOLING_SECONDS = 0.05
# Of the highest clock seen. A throttle flag is no guide: many cards are at their power cap under any load.
_FALLEN = 0.9


class ThrottleGuard:
    """Keeps every round on a device whose clock can't be read."""

    def __init__(self, card: CudaInfo | None) -> None:
        self._dropped = self._slowed = self._highest_mhz = 0
        self._began_slowed = False
        self._sensors = None
        if card:
            from pytest_halide_tune.devices.nvml import Sensors

            self._sensors = Sensors(card)

    def note_clock(self) -> None:
        """Just after some work, since an idle card lowers its clock."""
        mhz = self._sensors and self._sensors.clock()
        self._highest_mhz = max(self._highest_mhz, mhz or 0)
        self._began_slowed = bool(mhz and mhz < _FALLEN * self._highest_mhz)

    def keeps_round(self) -> bool:
        """Ask after each round."""
        began_slowed = self._began_slowed
        self.note_clock()
        slowed = began_slowed or self._began_slowed
        if slowed and self._dropped < MOST_DROPPED_ROUNDS:
            self._dropped += 1
            if self._began_slowed:
                time.sleep(_COOLING_SECONDS)
            return False
        self._slowed += slowed
        return True

    def sensor_readings(self, pytest: PytestProcess) -> SensorReadings | None:
        if self._sensors is None:
            return None
        return replace(self._sensors.read(pytest), rounds_dropped=self._dropped, rounds_slowed=self._slowed)
