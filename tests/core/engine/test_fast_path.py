# forward-module: tests.core.engine.test_engine
# ruff: noqa
from tests.core.engine.test_engine import CPU, Saving, episodes_of, grey, same_weights
