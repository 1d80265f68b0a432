"""Neural networks, the whole grid trained at once. Flax and optax load only with a learner."""

from jwerm.models.networks.model import MLP, Network, as_network
from jwerm.models.networks.parameters import NetworkParameters

__all__ = ["MLP", "Network", "NetworkParameters", "as_network"]
