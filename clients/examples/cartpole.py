"""Solves CartPole by trust region policy optimization, with four actor processes.

The actors share one policy in the daemon, which also draws their actions. A whole TRPO update is
one request: conjugate gradients on Fisher-vector products, and a line search that bounds the KL.
"""

import argparse
import multiprocessing
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from games import Batch, CartPole

import tensord
from tensord import Value

ACTORS = 4
GAMES = 8  # that each actor plays side by side
MOVES = 128  # of each game in a batch
MOST_BATCHES = 100
SOLVED = 475  # the mean return of the last 100 episodes
HIDDEN = 32
MAX_KL = 0.01
DAMPING = 0.01
REWARD_SCALE = 0.05


def network(theta: Value, x: Value) -> Value:
    """All its weights are one vector, which is what conjugate gradients work on."""
    rows = theta.reshape(-1, HIDDEN)
    hidden: Value = (x @ rows[:4] + rows[4]).tanh()
    return hidden @ rows[5:].T


def starting_weights(outputs: int) -> Any:
    spreads = np.repeat([0.5] * 4 + [0] + [0.01] * outputs, HIDDEN)
    return np.random.default_rng(outputs).normal(0, spreads).astype("f4")


def solve(times: Callable[[Value], Value], b: Value, iterations: int = 10) -> Value:
    """Conjugate gradients, for the x with times(x) = b."""
    x, residual, direction, error = 0 * b, b, b, b @ b
    for _ in range(iterations):
        product = times(direction)
        length = error / (direction @ product + 1e-20)
        x, residual = x + length * direction, residual - length * product
        former, error = error, residual @ residual
        direction = residual + error / (former + 1e-20) * direction
    return x


def trpo_step(theta: Value, x: Value, actions: Value, advantages: Value) -> tuple[Value, Value]:
    """Returns the next weights, and their policy's KL divergence from the present one."""
    p = theta.program
    old_probs = network(theta, x).softmax().detach()

    def log_of_chosen(probs: Value) -> Any:
        return probs.gather(actions[:, None], dim=1)[:, 0].log()

    def measure(weights: Value) -> Any:
        probs = network(weights, x).softmax()
        return p.trpo_loss(
            log_of_chosen(probs), log_of_chosen(old_probs), advantages, old_probs, probs
        )

    def times_fisher(vector: Value) -> Any:
        return p.gradients(kl_slope @ vector.detach(), theta) + DAMPING * vector

    now = measure(theta)
    kl_slope = p.gradients(now.kl, theta)
    direction = solve(times_fisher, -p.gradients(now.surrogate, theta))
    step = direction * (2 * MAX_KL / (direction @ times_fisher(direction))).sqrt()

    # A program has no branches, so it tries every length and keeps the longest that is good.
    best = theta
    for halvings in reversed(range(6)):
        trial = theta + step / 2**halvings
        then = measure(trial)
        best = p.where((then.kl <= MAX_KL) & (then.surrogate < now.surrogate), trial, best)
    return best, measure(best).kl


def build(td: tensord.Client) -> tuple[tensord.Program, tensord.Program]:
    """Stores the actors' model, and returns the programs that update the policy and the critic."""
    policy = td.put("cartpole.policy", starting_weights(2))
    critic = td.put("cartpole.critic", starting_weights(1))
    optimizer = td.adam("cartpole.critic", [critic], lr=0.02)
    optimizer.reset()
    for rank in range(ACTORS):
        td.generator(f"cartpole.dice.{rank}", seed=rank)

    p = td.program()
    logits = network(p.value(policy), p.input("x", "f4", (-1, 4)))
    p.output(actions=p.categorical(logits, generator=p.input("dice", "i8", (2,))))
    p.save("cartpole.act")

    p = td.program()
    x, next_x = p.input("x", "f4", (-1, -1, 4)), p.input("next_x", "f4", (-1, -1, 4))
    values, next_values = (network(p.value(critic), each)[..., 0] for each in (x, next_x))
    ends = p.input("terminated"), p.input("truncated")
    advantages, returns = p.gae(REWARD_SCALE * p.input("rewards"), values, next_values, *ends)
    advantages = (advantages - advantages.mean()) / advantages.std()
    actions = p.input("actions").flatten()
    weights, kl = trpo_step(p.value(policy), x.reshape(-1, 4), actions, advantages.flatten())
    p.store(weights, policy)
    p.store(x, "cartpole.x")
    p.store(returns, "cartpole.returns")
    p.output(kl=kl)

    fit = td.program()
    values = network(fit.value(critic), fit.value("cartpole.x"))[..., 0]
    fit.minimize(fit.mse_loss(values, "cartpole.returns"), optimizer)
    return p, fit


def run_actor(rank: int, games: CartPole) -> tuple[CartPole, Batch, list[float]]:
    # Each draw advances a generator, which is not worth a wait for the disk.
    with tensord.connect(durability="deferred") as td:
        act, dice = td.model("cartpole.act"), td.tensor(f"cartpole.dice.{rank}")
        return games, *games.play(lambda x: act(x, dice), MOVES)


def train(td: tensord.Client) -> tuple[list[float], float]:
    """Returns the mean return after each batch, and the largest KL of an update."""
    update_policy, fit_critic = build(td)
    games = [CartPole(GAMES, seed=rank) for rank in range(ACTORS)]
    episodes: list[float] = []
    curve: list[float] = []
    largest_kl = 0.0
    with multiprocessing.get_context("spawn").Pool(ACTORS) as actors:
        while len(curve) < MOST_BATCHES:
            played = actors.starmap(run_actor, enumerate(games))
            games, batches, scores = map(list, zip(*played, strict=True))
            episodes += [score for each in scores for score in each]
            curve.append(float(np.mean(episodes[-100:])))
            if curve[-1] >= SOLVED:
                break
            batch = {name: np.hstack([each[name] for each in batches]) for name in batches[0]}
            largest_kl = max(largest_kl, update_policy.run(**batch))
            fit_critic.run(repeat=30)
    return curve, largest_kl


def draw(curve: list[float], moves: int) -> str:
    points = " ".join(
        f"{50 + 500 * (i + 1) / len(curve):.0f},{280 - score / 2:.0f}"
        for i, score in enumerate(curve)
    )
    labels = "".join(
        f'<text x="44" y="{284 - score // 2}" text-anchor="end">{score}</text>'
        for score in (0, 250, SOLVED)
    )
    return f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 580 310">
<style>text {{ font: 13px sans-serif }}</style>
<rect width="580" height="310" fill="white"/>
<text x="50" y="20">CartPole-v1: mean return of the last 100 episodes</text>{labels}
<text x="550" y="300" text-anchor="end">{moves:,} moves</text>
<path d="M50 30V280H550" fill="none" stroke="gray"/>
<path d="M50 {280 - SOLVED // 2}H550" stroke="gray" stroke-dasharray="4"/>
<polyline points="{points}" fill="none" stroke="#1a66d6" stroke-width="2"/>
</svg>
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, metavar="FILE.svg", help="save the learning curve")
    picture = parser.parse_args().picture
    curve, largest_kl = train(tensord.connect())
    moves = len(curve) * ACTORS * GAMES * MOVES
    if picture:
        picture.write_text(draw(curve, moves))
    print(f"mean return {curve[-1]:.0f} after {moves:,} moves, with KL at most {largest_kl:.5f}")
    sys.exit(curve[-1] < SOLVED)


if __name__ == "__main__":
    main()
