"""REML, BLUP and cross-validation, written against the solver contract."""
