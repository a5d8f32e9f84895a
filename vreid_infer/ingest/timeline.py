"""Turns the timestamps of a video's packets into the time of each frame."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer.support.arrays import Indices

Seconds = NDArray[np.float64]
MAX_REORDERING = 16  # frames; H.264 and H.265 store none further from its place
MAX_SHARE_LOST = 0.25


class Timeline(NamedTuple):
    """The F frames of a video's P packets. A frame's place is its rank in time."""

    places: Indices  # (P,), with -1 for a packet that is not shown
    seconds: Seconds  # (F,), since the first frame
    numbers: Indices  # (F,), as the tracks count them
    step: float  # the usual seconds from one frame to the next

    @property
    def duration(self) -> float:
        """Seconds from the start of the first frame to the end of the last."""
        return float(self.seconds[-1]) + self.step

    def seconds_at(self, number: int) -> float:
        """The time of the frame with this number, or of the nearest later one, or else of the last."""
        return float(self.seconds[min(int(np.searchsorted(self.numbers, number)), len(self.seconds) - 1)])

    def counting_lost_frames(self) -> "Timeline":
        """The same, with numbers that skip the gaps in time, if those are few enough to be damage."""
        steps = np.maximum(1, np.rint(np.diff(self.seconds) / self.step)).astype(np.int64)
        numbers = np.append(0, steps.cumsum())
        is_damage = numbers[-1] + 1 - len(numbers) <= MAX_SHARE_LOST * len(numbers)
        return self._replace(numbers=numbers) if is_damage else self


def timeline_of(stamps: Seconds, lengths: Seconds, shown: NDArray[np.bool_], rate: float | None) -> Timeline:
    """From each packet's timestamp (NaN for none), its length (0 for none) and whether it is shown.

    `rate`, in frames a second, overrides the times.
    """
    usual_length = _median_above_zero(lengths) or _median_above_zero(np.diff(np.sort(stamps))) or 1.0
    lengths = np.where(lengths > 0, lengths, usual_length)
    times = _continuous(_filled(stamps, lengths), usual_length)
    shown = shown & (times >= times[0])  # earlier ones need a key frame that was cut off

    order = np.flatnonzero(shown)[np.argsort(times[shown], kind="stable")]
    numbers = np.arange(len(order))
    places = np.full(len(times), -1)
    places[order] = numbers
    seconds = numbers / rate if rate else times[order] - times[order[0]]
    step = 1 / rate if rate else _median_above_zero(np.diff(seconds)) or usual_length
    return Timeline(places, seconds, numbers, step)


def _filled(stamps: Seconds, lengths: Seconds) -> Seconds:
    """A packet without a timestamp follows the last that has one."""
    starts = lengths.cumsum() - lengths
    last_stamped = np.maximum.accumulate(np.where(np.isnan(stamps), 0, np.arange(len(stamps))))
    return np.asarray(np.nan_to_num(stamps[last_stamped]) + (starts - starts[last_stamped]))


def _continuous(times: Seconds, step: float) -> Seconds:
    """Mend a single wild timestamp, and carry on where the clock starts again, as in joined files."""
    times = times.copy()
    slack = MAX_REORDERING * step
    before, own, after = times[:-2], times[1:-1], times[2:]
    is_wild = (np.abs(own - before) > 100 * slack) & (np.abs(after - before) <= slack)
    own[is_wild] = (before + after)[is_wild] / 2

    restarts = 1 + np.flatnonzero(np.diff(times) < -slack)
    for restart in restarts.tolist():
        # Around a pause, frames that are stored out of order also lie far apart. A new clock stays behind.
        reached = times[:restart].max()
        if times[restart : restart + MAX_REORDERING + 1].max() < reached and len(times) - restart > 4:
            times[restart:] += reached + step - times[restart]
    return times


def _median_above_zero(values: Seconds) -> float:
    positive = values[values > 0]
    return float(np.median(positive)) if len(positive) else 0.0
