"""The simulated module refuses what it cannot simulate. Its truth is tested with the crystal maps."""

import pytest

import workbench as wb
from workbench.simulate import Camera, Module, module_events, module_flood


@pytest.mark.parametrize(
    "field",
    [{"layout": -1}, {"dead": "some"}, {"dead": 1}, {"bow": None}, {"gain_spread": -1}, {"pixels": 10**7}],
)
def test_a_wrong_field_is_named(field):
    with pytest.raises(wb.WorkbenchError, match=next(iter(field))):
        module_flood(Module(**field))


@pytest.mark.parametrize("run", [module_flood, module_events])
@pytest.mark.parametrize(
    "argument", [{"events": 0.5}, {"events": 10**12}, {"seed": -1}, {"module": Camera()}]
)
def test_a_wrong_argument_is_named(run, argument):
    with pytest.raises(wb.WorkbenchError, match=f"(?i){next(iter(argument))}"):
        run(**{"module": Module()} | argument)
