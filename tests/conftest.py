pytest_plugins = ["tests.support.broker", "tests.support.deployment"]
