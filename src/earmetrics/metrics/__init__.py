"""The `Metric` classes and their base."""
