"""Loaders of real JPEGs as people write them, each with a slowdown that can be dialled in.

`BLENDED` is the share of the samples that are blended with the first photograph, which is decoded
anew each time. The samples are spread evenly, so the added work is the same in every window.
"""
