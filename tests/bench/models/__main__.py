"""Times ONNX models: on a GPU beside PyTorch, and on the CPU beside ONNX Runtime."""

import sys

import training_rows
from adapter_rows import many_adapters
from daemon_rows import run_rows
from model_rows import beside_a_peer, first_answers

ROWS = {"speed": beside_a_peer, "first": first_answers, "adapters": many_adapters}

if __name__ == "__main__":
    sys.exit(run_rows(__doc__, ROWS | training_rows.ROWS, durability="none"))
