"""How sure a pass rate is, and how likely a difference is to be chance. The tests hold both to SciPy's figures."""

import math
from statistics import NormalDist

CONFIDENCE = 0.95


def wilson_interval(passed: int, total: int) -> tuple[float, float]:
    """Wilson's score interval, which unlike the usual one stays honest for few cases and for rates near 0 or 1."""
    if not total:
        return 0.0, 1.0
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    centre = (passed + z**2 / 2) / (total + z**2)
    margin = z * math.sqrt(passed * (total - passed) / total + z**2 / 4) / (total + z**2)
    return centre - margin if passed else 0.0, centre + margin if passed < total else 1.0


def mcnemar_p_value(gained: int, lost: int) -> float:
    """McNemar's exact test: the chance of a split this uneven, if each change were the toss of a coin."""
    changed = gained + lost
    return min(1.0, 2 * sum(math.comb(changed, count) for count in range(min(gained, lost) + 1)) / (1 << changed))
