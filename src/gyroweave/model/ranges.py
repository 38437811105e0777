"""Arithmetic on ranges of indices with unit step."""


def as_slice(indices: range) -> slice:
    return slice(indices.start, indices.stop)


def within(inner: range, outer: range) -> slice:
    """Where `inner` lies in an array that holds `outer`."""
    return slice(inner.start - outer.start, inner.stop - outer.start)


def overlap(first: range, second: range) -> range:
    start = max(first.start, second.start)
    return range(start, max(start, min(first.stop, second.stop)))


def divide(indices: range, parts: int) -> list[range]:
    """Consecutive pieces whose lengths differ by at most one."""
    cuts = [len(indices) * part // parts for part in range(parts + 1)]
    return [indices[cuts[part] : cuts[part + 1]] for part in range(parts)]
