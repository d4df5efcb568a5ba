"""Distances between two sets of embeddings: FAD, of Kilgour et al., and KAD, of Chung et al."""
