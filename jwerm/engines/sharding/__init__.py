"""Work that is split over several devices, and over the processes of a job."""

from jwerm.engines.sharding.calls import together
from jwerm.engines.sharding.devices import Devices

__all__ = ["Devices", "together"]
