"""One module for each step, whose `run(context)` fetches, calls ml/ and puts the outputs back."""

from pkgutil import iter_modules

STEPS = tuple(module.name for module in iter_modules(__path__))
