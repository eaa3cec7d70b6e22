"""The loops for Arm reach their targets in LLVM's model of each core."""

import arm_loops
import pytest

from support.edge import need


@pytest.mark.system
@pytest.mark.parametrize("case", arm_loops.cases(), ids=lambda case: f"{case.core}-{case.target}-{case.kind}")
def test_modelled_multiply_adds(case):
    need(arm_loops.MCA)
    assert min(case.rate(name) for name in arm_loops.LAYERS) >= case.least
