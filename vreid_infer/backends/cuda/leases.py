"""GPU memory for results that outlive a call. It is used again, since freeing it waits for the whole GPU."""

import weakref
from collections import defaultdict

from vreid_infer.backends.cuda import driver

_spare: defaultdict[tuple[driver.Device, int], list[tuple[int, int]]] = defaultdict(list)


class Lease:
    """At least `size` bytes at `address`, for work on `stream`, until this object is collected.

    The device must be current. Its taker calls `written` once all that fills the memory is on the stream.
    """

    def __init__(self, device: driver.Device, size: int, stream: int) -> None:
        rounded = 1 << size.bit_length()
        spare = _spare[device, rounded]
        self.device = device
        self._stream = stream
        try:
            self.address, self.ready = spare.pop()
        except IndexError:
            self.address = int(driver.call("cuMemAlloc", rounded))
            self.ready = driver.new_event()
        else:  # its last writer may not have finished, nor a reader on the default stream
            driver.call("cuStreamWaitEvent", stream, self.ready, 0)
            driver.follow(stream, driver.LEGACY_STREAM, self.ready)
        weakref.finalize(self, spare.append, (self.address, self.ready)).atexit = False

    def written(self) -> None:
        """Let the event `ready` stand for the work that is now on the stream."""
        driver.call("cuEventRecord", self.ready, self._stream)
