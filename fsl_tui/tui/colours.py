"""What the named colours look like. Textual's own red is so dark that NO_COLOR's greys make it vanish."""

from rich.terminal_theme import TerminalTheme

_BLACK, _WHITE = (18, 18, 18), (224, 224, 224)
# Red, green, yellow, blue, magenta and cyan.
_PALE = (255, 140, 130), (140, 215, 140), (240, 200, 100), (130, 180, 255), (220, 165, 240), (110, 210, 230)
_DEEP = (175, 25, 25), (20, 105, 40), (130, 85, 0), (20, 80, 170), (125, 45, 150), (0, 100, 120)

ON_DARK = TerminalTheme(_BLACK, _WHITE, [_BLACK, *_PALE, _WHITE])
ON_LIGHT = TerminalTheme(_WHITE, _BLACK, [_BLACK, *_DEEP, _WHITE])
