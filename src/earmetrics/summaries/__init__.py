"""What `summary()` returns for each metric, with the figures that go with it."""
