"""The CP and Measure encodings of MIDI, of Araki, Mori and Tamura, the model that takes them, and their comparison."""

import lazy_loader

# The names in __init__.pyi load on first use, so that comparing encodings does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
