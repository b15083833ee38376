"""What the workers of Celery and RQ run."""

import time
from pathlib import Path


def square(number):
    return number * number


def total(numbers):
    return sum(numbers)


def pass_gate(folder):
    """Makes the file `waiting`, and stays busy until the file `open` exists."""
    (Path(folder) / "waiting").touch()
    while not (Path(folder) / "open").exists():
        time.sleep(0.01)
    return 1


def record(journal, number):
    """The journal shows how often each job ran, whatever the queue believes."""
    with Path(journal).open("a") as file:
        file.write(f"{number}\n")
    return number
