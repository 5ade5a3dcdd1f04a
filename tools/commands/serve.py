"""export the machine's enclaves to Prometheus"""

# This module is the command `sgxprof serve`. The docstring above is its line in `sgxprof --help`.

import argparse

from . import options as shared

_DEFAULT_ADDRESS = "127.0.0.1:9464"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        default=_DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help=f"default: {_DEFAULT_ADDRESS}, which only this machine can reach",
    )
    parser.add_argument(
        "--pprof",
        action="store_true",
        help="also serve the stacks of debug enclaves, at /debug/pprof/profile",
    )
    shared.add_pricing(parser)


def run(options: argparse.Namespace) -> int:
    from prometheus_client import CollectorRegistry, ProcessCollector

    from ..reports.prometheus import MetricsCollector
    from ..workflows import metrics
    from ..workflows.serve.service import serve

    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    with metrics.following(shared.chosen_pricing(options)) as monitor:
        registry.register(MetricsCollector(monitor.read))
        serve(registry, address=options.listen, with_pprof=options.pprof)
    return 0
