"""Numbers as messages spell them."""


def count(n: int, noun: str) -> str:
    """Return a number with its noun: '1 class', '1,623 classes'."""
    ending = "" if n == 1 else "es" if noun.endswith("s") else "s"
    return f"{n:,} {noun}{ending}"


def duration(seconds: float) -> str:
    """Return a time in its two largest units: '40 s', '3 min 05 s', '2 h 10 min'."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes == 0:
        return f"{rest} s"
    if minutes < 60:
        return f"{minutes} min {rest:02} s"
    return f"{minutes // 60:,} h {minutes % 60:02} min"


def size(n_bytes: float) -> str:
    """Return a size in decimal units: '12 kB', '3.4 MB', '1.2 GB'."""
    if n_bytes < 1e6:
        return f"{n_bytes / 1e3:.0f} kB"
    return f"{n_bytes / 1e6:.1f} MB" if n_bytes < 1e9 else f"{n_bytes / 1e9:,.1f} GB"
