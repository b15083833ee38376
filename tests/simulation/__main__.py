"""Runs a range of seeds: python -m tests.simulation 0:20000 --jobs 2. One seed prints its log."""

import argparse
import sys
import time
from multiprocessing import Pool

from tests.simulation.runs import failure_of, run_seed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", help="SEED, FIRST:END or FIRST:END:STEP")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--stop-after", type=int, default=10, metavar="FAILURES")
    options = parser.parse_args()
    if ":" not in options.seeds:
        print("\n".join(run_seed(int(options.seeds)).log))
        return 0
    seeds = range(*map(int, options.seeds.split(":")))
    started, ran, failed = time.monotonic(), 0, 0
    with Pool(options.jobs) as pool:
        for failure in pool.imap(failure_of, seeds):
            ran += 1
            if failure:
                failed += 1
                print(failure, flush=True)
            if failed == options.stop_after:
                break
    print(f"{ran} seeds ran and {failed} failed, in {time.monotonic() - started:.0f} s")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
