"""Test episodes for models in other code, and their answers as runs beside ours (docs/outside.md).

Episodes go out as a `folder`, or in Python as an `episode_set`. Answers come back in `answer_files` or from a
function, and `submission` stores them. `exchange` is the way in from a workspace.
"""
