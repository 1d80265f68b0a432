"""Work that is split over several devices, and over the processes of a job."""

from jwerm.backends.sharding.calls import collective
from jwerm.backends.sharding.devices import Devices

__all__ = ["Devices", "collective"]
