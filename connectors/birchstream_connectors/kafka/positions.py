"""A place in a partition's log, as a checkpoint stores it."""

from typing import Any, NamedTuple, Self

from birchstream_connectors.source import SourceError

Epochs = tuple[tuple[int, int], ...]
"""Leader epochs in rising order, each with the offset from which its records were read."""
KEPT_EPOCHS = 4


class Position(NamedTuple):
    offset: int = 0
    """The next offset to read."""
    first: int = 0
    """Where the first of all runs began, which tells whether two stores have read the same records."""
    topic_id: str | None = None
    epochs: Epochs = ()
    """Under which leaders the latest records were written. A later leader's log is checked against them."""
    since: int | None = None
    """Until a leader has been asked for the offset: EARLIEST, LATEST, or a time in milliseconds to start from."""

    @classmethod
    def parse(cls, stored: Any, name: str) -> Self:
        if not (isinstance(stored, dict) and isinstance(stored.get("offset"), int) and "topic_id" in stored):
            raise SourceError(f"The stored position of {name} is not that of a Kafka partition.")
        epochs = tuple((epoch, start) for epoch, start in stored.get("epochs", ()))
        return cls(stored["offset"], stored.get("first", 0), stored["topic_id"], epochs, stored.get("since"))

    def stored(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"offset": self.offset, "first": self.first, "topic_id": self.topic_id}
        if self.epochs:
            entry["epochs"] = [list(pair) for pair in self.epochs]
        if self.since is not None:
            entry["since"] = self.since
        return entry

    def in_topic(self, topic_id: object) -> bool:
        """Whether this is a place in that topic, and not in an earlier one of its name. Old brokers have no ids."""
        return not (self.topic_id and topic_id) or self.topic_id == str(topic_id)

    def advanced(self, offset: int, epochs: Epochs) -> Self:
        """The position after reading up to `offset`, through batches of these epochs (-1 where unknown)."""
        known = dict(self.epochs)
        for epoch, start in epochs:
            known = {older: at for older, at in known.items() if older <= epoch}
            if epoch >= 0:
                known.setdefault(epoch, start)
        return self._replace(offset=offset, epochs=tuple(known.items())[-KEPT_EPOCHS:])

    def back_to(self, offset: int) -> Self:
        return self._replace(offset=min(self.offset, offset), first=min(self.first, offset))
