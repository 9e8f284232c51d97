import pkgutil

import accuracy
import pytest


@pytest.mark.parametrize("rule", accuracy.RULES)
def test_each_rule_that_can_be_switched_off_exists_and_is_on(rule):
    for target, off in accuracy.RULES[rule].items():
        assert pkgutil.resolve_name(f"rtsid.identify.{target}") != off
