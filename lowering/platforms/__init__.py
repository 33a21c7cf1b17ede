"""Every choice that depends on the platform, and every workaround for XLA."""

from lowering.platforms.pipelines import legalise, portable_text, prepare

__all__ = ["legalise", "portable_text", "prepare"]
