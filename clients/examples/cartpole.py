"""Solves Gymnasium's CartPole-v1 with four actor processes that share one policy in the daemon.

An actor imports no deep-learning library. It asks the daemon for action probabilities, and hands it
each batch ten times; `accumulate` makes one step of the four actors' gradients.
"""

import argparse
import itertools
import multiprocessing
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import tensord

ACTORS = 4
GAMES = 4  # that each actor plays side by side
MOVES = 128  # of each game in a batch
EPOCHS = 10
MOST_BATCHES = 200
SOLVED = 475  # the mean return of the last 100 episodes
REWARD_SCALE = 0.05


def network(p: tensord.Program, x: tensord.Value, name: str) -> Any:
    hidden = p.tanh(p.linear(x, f"cartpole.{name}.w1", f"cartpole.{name}.b1"))
    return p.linear(hidden, f"cartpole.{name}.w2", f"cartpole.{name}.b2")


def create_models(td: tensord.Client) -> None:
    random = np.random.default_rng(0)
    start = {}
    for name, outputs in ("policy", 2), ("value", 1):
        start[f"{name}.w1"], start[f"{name}.b1"] = random.normal(0, 0.5, (64, 4)), np.zeros(64)
        start[f"{name}.w2"], start[f"{name}.b2"] = (
            random.normal(0, 0.01, (outputs, 64)),
            np.zeros(outputs),
        )
    params = td.put_all({name: array.astype("f4") for name, array in start.items()}, "cartpole.")
    optimizer = td.adam("cartpole", params.values(), lr=0.005, accumulate=ACTORS)
    optimizer.reset()

    p = td.program()
    x = p.input("x", "f4", (-1, 4))
    p.output(
        probs=p.softmax(network(p, x, "policy")),
        values=p.reshape(network(p, x, "value"), shape=[-1]),
    )
    p.save("cartpole.act")

    p = td.program()
    x, actions = p.input("x", "f4", (-1, 4)), p.input("actions", "i8", (-1, 1))
    old_log_probs, advantages, returns = map(p.input, ("old_log_probs", "advantages", "returns"))
    scores = network(p, x, "policy")
    log_probs = p.reshape(p.gather(p.log_softmax(scores), actions, dim=1), shape=[-1])
    old_probs = p.input("old_probs", "f4", (-1, 2))
    policy = p.trpo_loss(
        log_probs, old_log_probs, advantages, old_probs, p.softmax(scores), max_kl=1
    )
    p.minimize(
        policy.loss + p.mse_loss(p.reshape(network(p, x, "value"), shape=[-1]), returns), optimizer
    )
    p.save("cartpole.learn")


class Actor:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.td = tensord.connect()
        self.act, self.learn = self.td.model("cartpole.act"), self.td.model("cartpole.learn")
        self.random = np.random.default_rng(rank)
        self.games = [gymnasium.make("CartPole-v1") for _ in range(GAMES)]
        self.states = np.stack(
            [game.reset(seed=GAMES * rank + i)[0] for i, game in enumerate(self.games)]
        )
        self.scores = np.zeros(GAMES)
        self.finished: list[float] = []

    def move(self) -> tuple[Any, ...]:
        states = self.states.copy()
        probs, values = self.act(states)
        actions = (self.random.random(GAMES) < probs[:, 1]).astype("i8")
        moves = [game.step(action)[:4] for game, action in zip(self.games, actions, strict=True)]
        following, rewards, terminated, truncated = map(np.array, zip(*moves, strict=True))
        self.states, self.scores = following.copy(), self.scores + rewards
        for i in np.flatnonzero(terminated | truncated):
            self.finished.append(self.scores[i])
            self.states[i], self.scores[i] = self.games[i].reset()[0], 0
        return states, actions, probs, values, following, rewards, terminated, truncated

    def train_on_a_batch(self, first_step: int) -> None:
        batch = map(np.stack, zip(*(self.move() for _ in range(MOVES)), strict=True))
        states, actions, probs, values, following, rewards, terminated, truncated = batch
        next_values = self.act(following.reshape(-1, 4)).values.reshape(MOVES, GAMES)
        advantages, returns = self.td.gae(
            (REWARD_SCALE * rewards).astype("f4"), values, next_values, terminated, truncated
        )
        inputs = {
            "x": states.reshape(-1, 4),
            "actions": actions.reshape(-1, 1),
            "old_probs": probs.reshape(-1, 2),
            "old_log_probs": np.log(np.take_along_axis(probs, actions[..., None], 2)).ravel(),
            "advantages": ((advantages - advantages.mean()) / (advantages.std() + 1e-8)).ravel(),
            "returns": returns.ravel(),
        }
        for step in range(first_step, first_step + EPOCHS):
            self.learn(**inputs, worker=self.rank, expected_step=step)
            self.td.optimizer("cartpole").wait(step + 1, timeout=120)


def run_actor(rank: int, parent: Connection) -> None:
    actor = Actor(rank)
    for step in itertools.count(0, EPOCHS):
        actor.train_on_a_batch(step)
        parent.send(actor.finished)
        actor.finished = []
        if not parent.recv():
            return


def train() -> list[float]:
    """Returns the mean return after each batch."""
    context = multiprocessing.get_context("spawn")
    pipes = []
    for rank in range(ACTORS):
        ours, theirs = context.Pipe()
        context.Process(target=run_actor, args=(rank, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    episodes: list[float] = []
    curve: list[float] = []
    goes_on = True
    while goes_on:
        episodes += [score for pipe in pipes for score in pipe.recv()]
        curve.append(float(np.mean(episodes[-100:])))
        goes_on = curve[-1] < SOLVED and len(curve) < MOST_BATCHES
        for pipe in pipes:
            pipe.send(goes_on)
    return curve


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
    create_models(tensord.connect())
    curve = train()
    moves = len(curve) * ACTORS * GAMES * MOVES
    if picture:
        picture.write_text(draw(curve, moves))
    print(f"mean return {curve[-1]:.0f} after {moves:,} moves")
    sys.exit(curve[-1] < SOLVED)


if __name__ == "__main__":
    main()
