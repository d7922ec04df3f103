from tests.helpers import rows


def views(lab, without=("job_status",)):
    """Every row of every public view."""
    names = [name for (name,) in rows(lab, "SELECT name FROM sqlite_master WHERE type = 'view'")]
    return {
        name: sorted(rows(lab, f"SELECT * FROM {name}"), key=repr) for name in names if name not in without
    }
