"""What makes a learner's predictions fit to be issued."""
