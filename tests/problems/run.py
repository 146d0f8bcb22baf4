"""Checks cyxla against jax.jit on the optimisation problems of sif2jax.

For each problem it compares the values, the gradient, the sparse Jacobian of the constraints and
the sparse Hessian of the Lagrangian, at two points and in each way of running. It prints the
counts, and exits with 1 after a wrong value, a missed nonzero, an error, a crash or a hang.
"""

import argparse
import fnmatch
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checks import WAYS
from summary import failures, summary
from workers import Worker


def _options(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="names of problems, with wildcards as in 'HS1*'")
    add("--skip", nargs="+", default=[], help="names of problems to leave out")
    add("--results", type=Path, help="a file of records to resume from and add to")
    add("--retry", action="store_true", help="check again the problems whose record is a failure")
    add("--jobs", type=int, default=1, help="the number of worker processes")
    add("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    add("--most-variables", type=int, default=200, help="larger problems are left out")
    add("--timeout", type=float, default=600, help="seconds after which one stage is a hang")
    add("--collection", default="collection", help="the module that has the problems")
    return parser.parse_args(arguments)


def _read(path):
    """The last record of each problem."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {record["name"]: record for record in map(json.loads, lines)}


def _is_settled(record, options):
    """Whether a record from the results file answers what is asked now."""
    if record is None or (options.retry and failures([record])):
        return False
    if "outcomes" in record:
        return set(options.ways) <= {outcome["way"] for outcome in record["outcomes"]}
    return "lost" in record or "no reference" in record or _is_too_large(record, options)


def _is_too_large(record, options):
    return record.get("variables", 0) > options.most_variables


def _sweep(workers, names, records, options):
    waiting = [name for name in reversed(names) if not _is_settled(records.get(name), options)]
    lock = threading.Lock()

    def work(worker):
        while True:
            with lock:
                if not waiting:
                    return
                name = waiting.pop()
            records[name] = record = worker.check(name)
            with lock:
                if options.results:
                    with options.results.open("a") as file:
                        print(json.dumps(record), file=file)
                print(
                    f"{name}; {len(waiting)} left", *failures([record]), sep="\n", file=sys.stderr
                )

    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            list(pool.map(work, workers))
        finally:
            with lock:
                waiting.clear()


def main(arguments=None):
    options = _options(arguments)
    settings = options.collection, options.ways, options.most_variables, options.timeout
    workers = [Worker(*settings) for _ in range(options.jobs)]
    records = _read(options.results)
    try:
        matches = {
            pattern: fnmatch.filter(workers[0].names(), pattern) for pattern in options.names
        }
        if unmatched := [pattern for pattern, found in matches.items() if not found]:
            sys.exit(f"No problem is called {', '.join(unmatched)}.")
        names = list(dict.fromkeys(name for found in matches.values() for name in found))
        names = [name for name in names if name not in options.skip]
        _sweep(workers, names, records, options)
    finally:
        for worker in workers:
            worker.stop()
    asked = [records[name] for name in names if not _is_too_large(records[name], options)]
    print(summary(asked))
    return 1 if failures(asked) or not any("outcomes" in record for record in asked) else 0


if __name__ == "__main__":
    sys.exit(main())
