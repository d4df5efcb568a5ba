"""Several systems' files against references: pairing, scoring, ranking, and the files and tables of the result."""
