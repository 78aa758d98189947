"""Alignment of a suspect clip with its original: what was replaced, inserted, removed or reordered.

Within this package the suspect is the query and the original is the reference. An offset, in seconds, relates their
clocks: reference time = offset + speed * query time.
"""
