"""Convert through the Python API, and print the report."""

import argparse
import json
import time

import k2sm

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("output")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--no-verify", action="store_true")
    parser.add_argument("--live", action="store_true", help="load the model first, and time only what follows")
    arguments = parser.parse_args()
    model = arguments.path
    if arguments.live:
        from peers import load

        model = load(model)
    start = time.perf_counter()
    report = k2sm.convert(model, arguments.output, quick=arguments.quick, verify=not arguments.no_verify)
    print(json.dumps({**report, "seconds": time.perf_counter() - start} if arguments.live else report))
