"""`pulsejit cache`: where compiled programs are kept, and clearing them."""

from argparse import Namespace

from pulsejit.artifact import cache
from pulsejit.cli.display import size, table


def main(arguments: Namespace) -> None:
    if arguments.clear:
        print(f"freed {size(cache.clear())} in {cache.folder()}")
        return
    sizes = [path.stat().st_size for path in cache.entries()]
    used = f"{size(sum(sizes))} of at most {size(cache.MOST_BYTES)}"
    print(table([("folder", cache.folder()), ("entries", len(sizes)), ("size", used)]))
