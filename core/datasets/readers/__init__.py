"""The readers, which list a folder's images with their labels. `registry.py` names them all."""
