"""The `vllm.general_plugins` entry point, which vLLM loads in its engine and in every worker."""

__all__ = ["register"]


def register() -> None:
    """Does nothing: importing this module has imported the package, and that applies the fixes.

    Calling `apply()` here would override `DTENSOR_FIXES_DISABLE`.
    """
