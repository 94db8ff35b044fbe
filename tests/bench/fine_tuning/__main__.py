"""Runs the fine-tuning examples while tritonclient calls them, and the same training in PyTorch."""

import argparse
import re
import sys
import tempfile

import fashion
import fortunes
import pytorch_training
from harness import Daemon
from steady_caller import calling

EXAMPLES = {
    "fortunes": (fortunes, pytorch_training.train_fortunes),
    "fashion": (fashion, pytorch_training.train_fashion),
}
PAUSE_SECONDS = 0.1
LARGEST_GAP = 0.01


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run fine_tuning", description=__doc__)
    add = parser.add_argument
    add("--examples", nargs="+", choices=EXAMPLES, default=list(EXAMPLES))
    add("--device", default="cpu", help="the daemon's; PyTorch trains on the CPU")
    add("--steps", type=int, help="in place of each example's own number")
    return parser.parse_args()


def compare(name: str, options: argparse.Namespace) -> bool:
    """Prints a row, and returns whether the accuracies are within a point."""
    example, train_in_pytorch = EXAMPLES[name]
    steps, held_out = options.steps or example.STEPS, example.load_data()[1]
    feeds = {key: array[:1] for key, array in held_out.items() if key != "labels"}
    with (
        tempfile.TemporaryDirectory() as state,
        Daemon("--device", options.device, "--state-dir", state) as daemon,
        calling(daemon, name, feeds, PAUSE_SECONDS) as replies,
    ):
        printed = daemon.run(sys.executable, example.__file__, "--steps", str(steps))
    ours = float(re.search(r"held-out accuracy (\S+)%", printed)[1]) / 100
    count = len(held_out["labels"])
    theirs = train_in_pytorch(steps, count)
    versions = len({version for version, _ in replies})
    print(
        f"| `{name}.py` | {steps} of {example.BATCH} | {count:,} | {ours:.2%} | {theirs:.2%} "
        f"| {len(replies):,}, by {versions} versions |",
        flush=True,
    )
    return abs(ours - theirs) <= LARGEST_GAP


def main() -> None:
    options = parse_options()
    print("| example | steps | held out | tensord | PyTorch | calls answered meanwhile |")
    print("|---|--:|--:|--:|--:|--:|", flush=True)
    if missed := [name for name in options.examples if not compare(name, options)]:
        sys.exit(f"over a point from PyTorch's accuracy: {', '.join(missed)}")


if __name__ == "__main__":
    main()
