"""Compiled loops over bare arrays. A position in an image is the complex number x + iy, in pixels."""
