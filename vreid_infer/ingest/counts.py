"""What a run of indexing reports."""

from collections.abc import Callable
from dataclasses import dataclass, field

Progress = Callable[[int], object]  # is told how many more images or frames are done


@dataclass
class IndexCounts:
    """What one run did. Each image or track is counted once, and the gallery grows by added less removed."""

    added: int = 0
    replaced: int = 0  # by a new vector, camera or time
    unchanged: int = 0
    moved: int = 0  # found under another path, which is now its key
    copies: int = 0  # of files that are stored under another path
    outdated: int = 0  # rows of Parquet that are older than what is stored
    unreadable: list[str] = field(default_factory=list)  # a message that names each

    removed: int = 0
    superseded: int = 0  # earlier items that got another key, because their file's name was used again
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        usual = (
            f"{self.added} added, {self.replaced} replaced, {self.unchanged} unchanged, "
            f"{len(self.unreadable)} unreadable, {self.removed} removed"
        )
        rare = {
            "moved": self.moved,
            "already stored under another path": self.copies,
            "older than what is stored": self.outdated,
            "kept from a file that was overwritten": self.superseded,
        }
        return ", ".join([usual, *(f"{count} {what}" for what, count in rare.items() if count)])
