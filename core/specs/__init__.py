"""Specifications: all that decides a result, as frozen values that are named by their hash. No torch."""
