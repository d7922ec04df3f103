"""When a widget's children may be used.

Textual removes a widget's children only after the widget has handled its last message. Timers, workers and
other widgets run outside that order, so they must ask `is_alive` first.
"""

from textual._context import active_message_pump
from textual.app import App
from textual.css.query import NoMatches
from textual.widget import Widget


def is_alive(widget: Widget) -> bool:
    """Return whether the widget is in a running app, and still has all its children."""
    return widget.is_running and widget.is_attached and widget.app.is_running


class QuietlyClosingApp(App[None]):
    """An app in which a widget may be closed while it is being mounted.

    Textual then never mounts its children, but still runs its handlers, and those of its own widgets.
    """

    def _handle_exception(self, error: Exception) -> None:
        node = active_message_pump.get(self)
        closing = isinstance(node, Widget) and (node._pruning or not is_alive(node))
        if not (closing and isinstance(error, NoMatches)):
            super()._handle_exception(error)
