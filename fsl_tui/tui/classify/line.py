"""The images in line: those that were passed, the one in hand, and the next.

The model reorders the next images after every label. A quick typist has already looked at them, so a new
order counts only once there was time to see it.
"""

import math
from collections.abc import Collection, Iterable

from fsl_tui.tui.classify.messages import Card

NEXT = 3  # the images that are shown beside the one in hand
GLANCE = 0.4  # seconds in which nobody can have taken in a new order


class Line:
    def __init__(self) -> None:
        self.behind: list[Card] = []
        self.current: Card | None = None
        self.ahead: list[Card] = []
        self._former: list[Card] = []
        self._reordered = -math.inf
        self._returned: list[Card] = []  # stepped back over, so they stay next

    @property
    def passed(self) -> set[int]:
        """Those that must not be offered again."""
        return {card.number for card in (*self.behind, *self._returned, self.current) if card}

    def offer(self, cards: Iterable[Card], now: float) -> None:
        """The next ones, the best first. The one in hand stays."""
        if now - self._reordered > GLANCE:
            self._former = self.ahead[:NEXT]
        passed, self._reordered = self.passed, now
        self.ahead = [*self._returned, *(card for card in cards if card.number not in passed)]
        if self.current is None:
            self._former = []
            self._take()

    def extend(self, cards: Iterable[Card]) -> None:
        """After those that are in line already."""
        known = self.passed | {card.number for card in self.ahead}
        self.ahead += [card for card in cards if card.number not in known]
        if self.current is None:
            self._take()

    def forward(self, typed: float) -> None:
        if typed - self._reordered < GLANCE:
            fresh = {card.number: card for card in self.ahead}
            self.ahead = [*(fresh.pop(card.number, card) for card in self._former), *fresh.values()]
        self._former, self._reordered = [], -math.inf
        if self.current:
            self.behind.append(self.current)
        self._take()

    def back(self) -> None:
        if self.behind:
            self.return_to(self.behind[-1])

    def return_to(self, card: Card) -> None:
        if self.current:
            self._returned.insert(0, self.current)
            self.ahead.insert(0, self.current)
        self.current = None
        self.drop({card.number}, refill=False)
        self.current, self._former = card, []

    def drop(self, numbers: Collection[int], refill: bool = True) -> None:
        for cards in (self.behind, self.ahead, self._former, self._returned):
            cards[:] = [card for card in cards if card.number not in numbers]
        if refill and self.current and self.current.number in numbers:
            self._take()

    def drop_ahead(self, numbers: Collection[int]) -> None:
        """Take these out of the next images, unless the user has stepped back over them."""
        returned = {card.number for card in self._returned}
        for cards in (self.ahead, self._former):
            cards[:] = [card for card in cards if card.number in returned or card.number not in numbers]

    def _take(self) -> None:
        self.current = self.ahead.pop(0) if self.ahead else None
        del self._returned[:1]
