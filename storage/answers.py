# ruff: noqa
# fmt: off
from fsl_tui.storage.db.outcomes import read_answers as _read_; read = _read_  # forward
from fsl_tui.storage.db.outcomes import store_answers as _store_; store = _store_  # forward
from sqlmodel import Session  # forward
from fsl_tui.storage.db.tables import Run  # forward
def has_run(session: Session, run_id: int) -> bool: return session.get(Run, run_id) is not None  # forward
