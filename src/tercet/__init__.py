"""Tercet recognises surgical actions, as (instrument, verb, target) triplets, in laparoscopic video."""

import lazy_loader

# `__init__.pyi` lists the public names. Each is imported on first use, so only what needs PyTorch waits for it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
