"""From many files to a dataset: reading, storing and splitting. Nothing here needs torch.

`opening.py` lists a user's images with the help of `readers/`, and `importing.py` stores that listing.
"""
