"""The public verbs: labels in, Datasets out."""
