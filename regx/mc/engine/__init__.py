"""The engine: it traces a function of one key, compiles it, and runs it for many keys."""
