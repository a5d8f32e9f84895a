"""What a run of indexing reports."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

Progress = Callable[[int], object]  # is told how many more images or frames are done


@dataclass
class IndexCounts:
    """What one run of indexing did. Each image or track is counted once.

    Attributes:
        added: New items.
        replaced: Items that got a new vector, camera or time.
        unchanged: Items that were stored already.
        moved: Items that were found under another path, which is now their key.
        copies: Those that are stored under another path.
        outdated: Rows of Parquet that are older than what is stored.
        expired: Those that are older than the gallery keeps.
        unreadable: A message for each that was skipped.
        removed: Items whose files or tracks are gone.
        superseded: Earlier items that got another key, because their file's name was used again.
        notes: Any other messages.
    """

    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    moved: int = 0
    copies: int = 0
    outdated: int = 0
    expired: int = 0
    unreadable: list[str] = field(default_factory=list)
    removed: int = 0
    superseded: int = 0
    notes: list[str] = field(default_factory=list)

    def tally(self, outcomes: Iterable[str]) -> None:
        """For this library's own use: count one for each name of a field."""
        for outcome in outcomes:
            setattr(self, outcome, getattr(self, outcome) + 1)

    def __str__(self) -> str:
        usual = (
            f"{self.added} added, {self.replaced} replaced, {self.unchanged} unchanged, "
            f"{len(self.unreadable)} unreadable, {self.removed} removed"
        )
        rare = {
            "moved": self.moved,
            "already stored under another path": self.copies,
            "older than what is stored": self.outdated,
            "expired": self.expired,
            "kept from a file that was overwritten": self.superseded,
        }
        return ", ".join([usual, *(f"{count} {what}" for what, count in rare.items() if count)])
