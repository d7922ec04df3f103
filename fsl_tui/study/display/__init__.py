"""How results read in a terminal, for both the commands and the dashboard.

Everything is built as a Table or as rich's Text, never as markup, so that brackets in a user's names stay
brackets.
"""
