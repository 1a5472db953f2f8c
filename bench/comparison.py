"""One piece of repeated work by hostlink, by the usual call, and by the best of its peers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from python_harness import Link, Timing, measure, synchronized
from reporting import headline, report

Call = Callable[[], Any]


class Comparison(NamedTuple):
    size: int
    mine: Timing
    usual: Timing
    peer: Timing
    usual_name: str
    peer_name: str

    def report(self, work: str, of_link: float = 0, of_usual: float = 0) -> None:
        """The targets are ratios of speeds: to the link's, or to the usual call's."""
        others = [
            f"{name}: {each.speed(self.size):.1f} GB/s; ours {each.median / self.mine.median:.2f} x"
            for name, each in [(self.usual_name, self.usual), (self.peer_name, self.peer)]
        ]
        target = f"{of_link} x link" if of_link else f"{of_usual} x usual" if of_usual else ""
        met = self.mine.of_link(self.size) >= of_link
        met = met and self.usual.median >= of_usual * self.mine.median
        report(work, " | ".join([self.mine.text(self.size), *others]), target, met)

    def headline(self, work: str) -> None:
        mine, usual, peer = (each.speed(self.size) for each in (self.mine, self.usual, self.peer))
        headline(work, mine, (self.usual_name, usual), (self.peer_name, peer))


def compare(
    size: int,
    ours: Call,
    usual: tuple[str, Call],
    peers: dict[str, Call],
    check: Callable[[Any], bool],
    link: Link,
    **options: Any,
) -> Comparison:
    """The options are those of `measure`. Slow calls, and those that keep memory, repeat less."""

    def timed(call: Call, repeats: int, link: Link | None = None) -> Timing:
        return measure(lambda: synchronized(call()), check, repeats, link=link, **options)

    repeats = 3 if options.get("keep") else 7
    mine = timed(ours, repeats, link)
    tried = {name: timed(call, repeats) for name, call in peers.items()}
    best = min(tried, key=lambda name: tried[name].median)
    return Comparison(size, mine, timed(usual[1], 2), tried[best], usual[0], best)
