"""The order of the images in a labelling session: those that were passed, the current one, and the next.

The model reorders the next images after every label. A quick typist has already looked at them, so a new
order counts only once there was time to see it.
"""

import math
from collections.abc import Collection, Iterable

from fsl_tui.classify.labelling.messages import Candidate

NEXT = 3  # the images that are shown beside the current one
GLANCE = 0.4  # seconds in which nobody can have taken in a new order


class ImageQueue:
    def __init__(self) -> None:
        self.behind: list[Candidate] = []
        self.current: Candidate | None = None
        self.ahead: list[Candidate] = []
        self._former: list[Candidate] = []
        self._reordered = -math.inf
        self._returned: list[Candidate] = []  # stepped back over, so they stay next

    @property
    def passed(self) -> set[int]:
        """The numbers of the images that must not be offered again."""
        return {candidate.number for candidate in (*self.behind, *self._returned, self.current) if candidate}

    def offer(self, candidates: Iterable[Candidate], now: float) -> None:
        """Replace the next images, the best first. The current one stays."""
        if now - self._reordered > GLANCE:
            self._former = self.ahead[:NEXT]
        passed, self._reordered = self.passed, now
        self.ahead = [
            *self._returned,
            *(candidate for candidate in candidates if candidate.number not in passed),
        ]
        if self.current is None:
            self._former = []
            self._take()

    def extend(self, candidates: Iterable[Candidate]) -> None:
        """Add images after those that are already queued."""
        known = self.passed | {candidate.number for candidate in self.ahead}
        self.ahead += [candidate for candidate in candidates if candidate.number not in known]
        if self.current is None:
            self._take()

    def forward(self, typed: float) -> None:
        """Move to the image that the user saw as the next one, when they pressed a key at time `typed`."""
        if typed - self._reordered < GLANCE:
            fresh = {candidate.number: candidate for candidate in self.ahead}
            self.ahead = [
                *(fresh.pop(candidate.number, candidate) for candidate in self._former),
                *fresh.values(),
            ]
        self._former, self._reordered = [], -math.inf
        if self.current:
            self.behind.append(self.current)
        self._take()

    def back(self) -> None:
        if self.behind:
            self.return_to(self.behind[-1])

    def return_to(self, candidate: Candidate) -> None:
        if self.current:
            self._returned.insert(0, self.current)
            self.ahead.insert(0, self.current)
        self.current = None
        self.drop({candidate.number}, refill=False)
        self.current, self._former = candidate, []

    def drop(self, numbers: Collection[int], refill: bool = True) -> None:
        for candidates in (self.behind, self.ahead, self._former, self._returned):
            candidates[:] = [candidate for candidate in candidates if candidate.number not in numbers]
        if refill and self.current and self.current.number in numbers:
            self._take()

    def drop_ahead(self, numbers: Collection[int]) -> None:
        """Take these out of the next images, unless the user has stepped back over them."""
        returned = {candidate.number for candidate in self._returned}
        for candidates in (self.ahead, self._former):
            candidates[:] = [
                candidate
                for candidate in candidates
                if candidate.number in returned or candidate.number not in numbers
            ]

    def _take(self) -> None:
        self.current = self.ahead.pop(0) if self.ahead else None
        del self._returned[:1]
