"""Audio and music metrics for any PyTorch training loop."""

import lazy_loader

__version__ = "0.3.0"

# The names in __init__.pyi load on first use, so that `earmetrics --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("lightning")  # It needs Lightning, which is optional.
