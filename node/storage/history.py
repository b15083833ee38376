"""A log's history of terms, from which follows how far two logs agree."""

# Each term with the offset at which its frames end, in order. The first entry may describe the
# snapshot. Term 0 is a node on its own.
History = list[tuple[int, int]]


def extend(history: History, term: int, end: int) -> None:
    if history[-1][0] == term:
        history[-1] = term, end
    else:
        history.append((term, end))


def common_end(ours: History, theirs: History) -> int:
    """The offset up to which two logs of one shard are known to hold the same frames."""
    their_ends = dict(theirs)
    shared = [min(end, their_ends[term]) for term, end in ours if term and term in their_ends]
    return max(shared, default=0)
