"""Real training on a simulated network: time next to accuracy."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `netsim --help` does not wait for NumPy and pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
