"""The `fast` reader as a public class, which runs in the user's own training process."""

from feedbench.pipelines.fast_loader.loader import FastLoader

__all__ = ["FastLoader"]
