"""The option that turns the long checks on."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the checks that take minutes")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: takes minutes, and runs only with --long")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--long"):
        return
    for item in items:
        if item.get_closest_marker("long"):
            item.add_marker(pytest.mark.skip(reason="a long check; run it with --long"))
