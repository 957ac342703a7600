import pytest

from samosad.native.engine import Footprint
from samosad.runtime.pace import Pace
from tests.support.runtime import REAL_SIZES


def seconds_for(position, count, slowness):
    """The stand-in's costs: 30 ms a token, and 1.5 ms more for each 1,000 before it."""
    return slowness * count * (0.03 + 1.5e-6 * (position + count / 2))


@pytest.mark.parametrize("slowness", [0.7, 1, 1.4])
def test_a_chunk_takes_20_to_45_seconds_however_the_depth_jumps(slowness):
    pace = Pace(Footprint(scratch=0, **REAL_SIZES), 2048)
    times = []
    for position in (60_000, 0, 1000, 200_000, 4000, 30_000):
        count = pace.chunk(position)
        times.append(seconds_for(position, count, slowness))
        pace.learn(position, count, times[-1])
    assert max(times) < 45
    assert min(times[1:]) > 20


def test_a_short_quick_chunk_says_nothing_about_long_ones():
    pace = Pace(Footprint(scratch=0, **REAL_SIZES), 2048)
    before = pace.chunk(0)
    pace.learn(0, 20, 5)
    assert pace.chunk(0) == before
