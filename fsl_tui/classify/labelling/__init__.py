"""A labelling session: from a folder without labels to a saved model. The dashboard's Classify tab draws it.

The networks run in a child process, so only `live_model` imports torch.
"""
