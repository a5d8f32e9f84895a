"""Where a box is heading: a Kalman filter at constant speed, whose four edges share one covariance.

Only the ratios of its noises matter, so it needs no unit of length. Time is in seconds.
"""

import numpy as np

from vreid_infer.pixels.overlaps import BoxRows

DETECTION_NOISE = 0.08
ACCELERATION_NOISE = 0.2
UNKNOWN_SPEED = 3.0


class Motion:
    """The filter of one box, from its first detection on."""

    def __init__(self, box: BoxRows, time: float) -> None:
        self.time = time  # of the last detection
        self._state = np.array([box, np.zeros(4)])  # the edges, and their speeds
        self._covariance = np.diag([DETECTION_NOISE**2, UNKNOWN_SPEED**2])

    def box_at(self, time: float) -> BoxRows:
        """The (4,) corners that are expected at a time."""
        edges, speeds = self._state
        return np.asarray(edges + (time - self.time) * speeds)

    def correct(self, box: BoxRows, time: float) -> None:
        """Take in a later detection."""
        gap = time - self.time
        step = np.array([[1, gap], [0, 1]])
        drift = ACCELERATION_NOISE**2 * np.array([[gap**3 / 3, gap**2 / 2], [gap**2 / 2, gap]])
        state = step @ self._state
        covariance = step @ self._covariance @ step.T + drift

        gain = covariance[:, :1] / (covariance[0, 0] + DETECTION_NOISE**2)
        self._state = state + gain * (box - state[0])
        self._covariance = covariance - gain * covariance[0]
        self.time = time
