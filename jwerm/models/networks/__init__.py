"""Neural networks, the whole grid trained at once. Flax and optax load only with a learner."""

from jwerm.models.networks.model import MLP, Network, as_network

__all__ = ["MLP", "Network", "as_network"]
