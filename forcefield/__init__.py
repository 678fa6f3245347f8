"""Train molecular force fields, and predict with them.

Importing torch takes seconds, so each name in `__init__.pyi` is fetched when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
