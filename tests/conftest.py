def pytest_addoption(parser):
    text = "record this scenario in the lab, and check its verdict; repeatable"
    parser.addoption("--live", action="append", default=[], metavar="SCENARIO", help=text)


def pytest_generate_tests(metafunc):
    if "live_scenario" in metafunc.fixturenames:
        metafunc.parametrize("live_scenario", metafunc.config.getoption("--live"))
