"""The calls that are kept for a failure that may depend on them."""

from support import case

from ulpfuzz.workers.history import History, Pasts


def test_failures_that_come_together_keep_their_pasts_and_those_far_apart_only_the_latest():
    cases, history, pasts = [case("neg", input=[n]) for n in range(100)], History(), Pasts()
    for own in cases:
        pasts.keep(own, history.add(own, ""))
    assert [len(pasts.take(own).cases) for own in cases] == list(range(100))
    for own in cases:
        (history := History()).add(own, "")
        pasts.keep(own, history.add(own, ""))
    kept = [own for own in cases if pasts.take(own).cases]
    assert 0 < len(kept) < 30 and kept == cases[-len(kept) :]
