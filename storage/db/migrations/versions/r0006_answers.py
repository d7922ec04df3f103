from fsl_tui.storage.db.views import ANSWER_VIEWS

VIEWS = ANSWER_VIEWS  # forward
