"""Models shared between drifting streams, chosen to be conceptually diverse."""

from jwerm.transfer.angles import principal_angles
from jwerm.transfer.clustering import cluster
from jwerm.transfer.distances import Atlas, affinity, conceptual_distances, prediction_distances
from jwerm.transfer.forecaster import Forecaster
from jwerm.transfer.result import Transfer
from jwerm.transfer.running import run
from jwerm.transfer.subspaces import components

__all__ = [
    "Atlas",
    "Forecaster",
    "Transfer",
    "affinity",
    "cluster",
    "components",
    "conceptual_distances",
    "prediction_distances",
    "principal_angles",
    "run",
]
