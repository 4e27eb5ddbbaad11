import pytest

import symloss_kernels
from symloss import catalog
from symloss.check.references import References
from symloss.check.verify import verify

QUICK = ("bce", "bce_with_logits", "huber", "mse", "poisson")


def test_every_definition_has_its_kernel():
    assert [x for x in symloss_kernels.__all__ if not x.startswith("torch_")] == catalog.__all__


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in catalog.__all__]
)
def test_the_shipped_kernel_is_full_over_the_whole_range(name):
    # No build uses this seed.
    checks = verify(
        getattr(symloss_kernels, name), References(getattr(catalog, name).derivation), 99
    )
    assert checks.grade == "full", checks.message
    assert checks.whole_range
    # Cut points are drawn in any order, and those that fall give no probability.
    share = 1 / 2 if name == "ordered_logit" else 1 / 20
    assert all(result.unresolved < result.compared * share for result in checks.results)
