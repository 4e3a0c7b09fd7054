"""Records what a script does with its Transformers models, for `kvscope-cli explain`."""

from .cell import record
from .writer import VERSION as __version__

__all__ = ["__version__", "record"]
