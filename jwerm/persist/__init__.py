"""What is saved: forecasters and checkpoints, in one kind of archive."""
