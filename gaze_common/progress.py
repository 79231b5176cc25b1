"""Progress of long work."""

from collections.abc import Iterable

from tqdm import tqdm


def show_progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Shows a bar on standard error, if that is a terminal and the loop lasts over half a second."""
    return tqdm(items, desc=label, total=total, disable=None, leave=False, delay=0.5)
