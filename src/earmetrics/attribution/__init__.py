"""The maths of TokenConcentration, on NumPy arrays. It imports no torch, so its command starts at once."""
