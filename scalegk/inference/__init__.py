"""REML, BLUP, samplers, set tests and folds."""
