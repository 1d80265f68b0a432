"""How well a run did. This is hindsight, and no forecast depends on it."""
