"""pytest-benchmark has no column for a percentile, so the tail gets a table of its own."""


def pytest_terminal_summary(terminalreporter, config):
    results = [b for b in config._benchmarksession.benchmarks if "p99" in b.extra_info]
    if results:
        terminalreporter.write_line(f"\n{'microseconds per pulse':48}{'median':>10}{'p99':>10}{'worst':>10}")
    for result in results:
        figures = (result.stats.median, result.extra_info["p99"], result.stats.max)
        terminalreporter.write_line(
            f"{result.name:48}" + "".join(f"{1e6 * value:10.1f}" for value in figures)
        )
