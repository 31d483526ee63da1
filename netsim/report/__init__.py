"""What a study found, as sentences, a table, figures, a page and exports. It only reads results."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that printing the answer never pays for matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
