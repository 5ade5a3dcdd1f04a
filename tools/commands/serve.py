"""export the machine's enclaves to Prometheus"""

# This module is the command `sgxprof serve`. The docstring above is its line in `sgxprof --help`.

import argparse

_DEFAULT_ADDRESS = "127.0.0.1:9464"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        default=_DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help=f"default: {_DEFAULT_ADDRESS}, which only this machine can reach",
    )


def run(options: argparse.Namespace) -> int:
    from prometheus_client import CollectorRegistry, ProcessCollector

    from ..workflows.serve.service import serve

    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    serve(registry, address=options.listen)
    return 0
