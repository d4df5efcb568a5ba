"""Audio as users bring it, turned into checked mono tensors at one sample rate."""
