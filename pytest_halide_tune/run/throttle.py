"""Has rounds taken again when heat or power slowed the GPU during them. Only for use in a child."""

import time
from dataclasses import replace

from pytest_halide_tune.devices.device import Card
from pytest_halide_tune.devices.readout import Readout

# For each process. Some cards sit at their power cap under any load, and paired samples are still fair there.
MOST_DROPPED_ROUNDS = 20
_COOLING_SECONDS = 0.05


class ThrottleGuard:
    """Keeps every round on a device with no sensors."""

    def __init__(self, card: Card | None) -> None:
        self._dropped = self._slowed = 0
        self._sensors = None
        if card:
            from pytest_halide_tune.devices.nvml import Sensors

            self._sensors = Sensors(card)
        self._began_slowed = self._is_slowed()

    def keeps_round(self) -> bool:
        """Ask after each round."""
        ended_slowed = self._is_slowed()
        slowed, self._began_slowed = self._began_slowed or ended_slowed, ended_slowed
        if slowed and self._dropped < MOST_DROPPED_ROUNDS:
            self._dropped += 1
            if ended_slowed:
                time.sleep(_COOLING_SECONDS)
            return False
        self._slowed += slowed
        return True

    def readout(self, pytest_pid: int) -> Readout | None:
        if self._sensors is None:
            return None
        return replace(self._sensors.read(pytest_pid), rounds_dropped=self._dropped, rounds_slowed=self._slowed)

    def _is_slowed(self) -> bool:
        return self._sensors is not None and self._sensors.slowed()
