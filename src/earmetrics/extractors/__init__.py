"""Networks that turn waveforms into tokens."""
