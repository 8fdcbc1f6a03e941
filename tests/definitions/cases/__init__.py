"""Importing this package fills `definition_kit.CASES`."""

from cases import arithmetic, images, layers, rearranging, relay  # noqa: F401
