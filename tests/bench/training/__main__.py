"""Times programs and the Python client beside PyTorch and tritonclient."""

import sys

from chain_rows import annealed_steps, long_chain
from client_rows import minilm_step, small_call, torch_adam
from compiling_rows import first_calls
from daemon_rows import run_rows
from program_rows import small_network, wide_network

ROWS = {
    "digits": small_network,
    "wide": wide_network,
    "chain": long_chain,
    "annealed": annealed_steps,
    "compiling": first_calls,
    "adam": torch_adam,
    "minilm": minilm_step,
    "call": small_call,
}

sys.exit(run_rows(__doc__, ROWS))
