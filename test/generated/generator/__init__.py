"""Composes attention classes and look-alikes from independent choices: see ../README.md."""
