pytest_plugins = ["tests.support.kafka", "tests.support.broker", "tests.support.deployment"]


def pytest_make_parametrize_id(val, argname):
    """Gzipped bytes hold the time, and xdist refuses workers whose test ids differ."""
    return argname if isinstance(val, bytes) else None
