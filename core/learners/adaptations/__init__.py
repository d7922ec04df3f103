"""Adaptations, one a file: ways to change a network's weights from one support set, for IDA and No-PT.

A built-in adaptation is a function that yields one batch for each update, and the engine trains on them with
the method's loss. It gets several support sets at once, as (sets, way, shot, size, size, channels), with one
random stream for each set. A set's batches must not depend on the other sets.
"""
