import pytest

from lira_pl.adapters.calibration import PoolTask
from lira_pl.adapters.registry import adapter_class
from lira_pl.errors import LiraError
from tests.helpers import World, both_sets


@pytest.mark.parametrize("method", ["lira-plus", "lira-plus-pile"])
def test_a_pool_without_errors_is_refused(method):
    world = World(5, noise=0.5)
    images, labels = world.draw(8)
    pool = [PoolTask("easy", world.task(1), both_sets(images), labels)]
    with pytest.raises(LiraError, match="too easy"):
        adapter_class(method).calibrate(pool, {})
