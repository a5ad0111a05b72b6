"""The mock driver, which stays loaded for the whole process."""

import pytest
import triton

from tests.conftest import running_on
from tests.launcher.mock_driver import mock_driver


@pytest.fixture(scope="session")
def loaded_driver():
    with mock_driver() as driver:
        yield driver


@pytest.fixture
def driver(loaded_driver):
    loaded_driver.launches, loaded_driver.executes, loaded_driver.observer = [], True, None
    with running_on("fake-launches"):
        yield loaded_driver
    assert triton.runtime.driver._active is None  # Triton's own driver, which needs PyTorch, was never made
