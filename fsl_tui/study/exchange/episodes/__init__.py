"""Our test episodes for models that live in other code, and their answers as rows among ours."""
