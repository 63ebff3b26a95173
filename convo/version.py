"""The version, apart from the root package so that any module can import it."""

__all__ = ["__version__"]

__version__ = "0.2.0"
