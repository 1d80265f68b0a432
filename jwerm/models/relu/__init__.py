"""`Basis("relu")`: ridge regression on the features and a seeded random layer of ReLU units."""
