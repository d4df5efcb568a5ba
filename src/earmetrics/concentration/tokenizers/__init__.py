"""Turns waveforms into discrete tokens, by way of spectrogram images or the user's own callable."""
