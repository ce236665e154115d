"""Commands on what is in the registry already: deciding about it, looking at it, and pruning it."""
