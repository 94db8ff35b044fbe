"""Swings up a pendulum by proximal policy optimization, with a Gaussian policy.

The daemon draws the actions and the minibatches. The actor and the critic each have an optimizer,
and one request takes all their steps on a batch.
"""

import itertools
import math
import sys
from typing import Any

import numpy as np
from games import Pendulum

import tensord
from tensord import Value

GAMES = 32
MOVES = Pendulum.MOST_MOVES
MINIBATCH = 256
STEPS = 200  # on each batch
MOST_BATCHES = 100
SOLVED = -250  # the mean return of the last 100 episodes
REWARD_SCALE = 0.1

Weights = dict[str, tensord.Tensor]


def create_network(td: tensord.Client, name: str, seed: int) -> Weights:
    random, start = np.random.default_rng(seed), {}
    for i, (inputs, outputs) in enumerate(itertools.pairwise([3, 32, 32, 1])):
        start[f"w{i}"] = random.normal(0, inputs**-0.5, (outputs, inputs)).astype("f4")
        start[f"b{i}"] = np.zeros(outputs, "f4")
    return td.put_all(start, f"pendulum.{name}.")


def network(w: Weights, x: Value) -> Any:
    x = x * [1, 1, 0.25]  # the spin goes up to 8
    for i in range(2):
        x = x.linear(w[f"w{i}"], w[f"b{i}"]).tanh()
    return x.linear(w["w2"], w["b2"])[..., 0]


class Agent:
    def __init__(self, td: tensord.Client, seed: int) -> None:
        self.td = td
        self.actor = create_network(td, "actor", 2 * seed)
        self.critic = create_network(td, "critic", 2 * seed + 1)
        self.log_std = td.full("pendulum.log_std", ())
        self.dice = td.generator("pendulum.dice", seed=seed)

    def log_density(self, x: Value, actions: Value) -> Any:
        log_std = x.program.value(self.log_std)
        z = (actions - network(self.actor, x)) / log_std.exp()
        return -(z**2) / 2 - log_std - math.log(2 * math.pi) / 2

    def acting(self) -> tensord.Model:
        p = self.td.program()
        mean = network(self.actor, p.input("x", "f4", (-1, 3)))
        p.output(actions=p.normal(mean=mean, std=p.exp(self.log_std), generator=self.dice))
        return p.save("pendulum.act")

    def remembering(self) -> tensord.Program:
        """Keeps a batch in the daemon, with what the present networks make of it."""
        p = self.td.program()
        x, actions = p.input("x"), p.input("actions")
        advantages, returns = p.gae(
            REWARD_SCALE * p.input("rewards"),
            network(self.critic, x),
            network(self.critic, p.input("next_x")),
            p.input("terminated"),
            p.input("truncated"),
            gamma=0.95,
        )
        advantages = (advantages - advantages.mean()) / advantages.std()
        outcomes = p.stack(actions, self.log_density(x, actions), advantages, returns, dim=-1)
        p.store(p.concat(x, outcomes, dim=-1).reshape(-1, 7), "pendulum.batch")
        return p

    def learning(self) -> tensord.Program:
        p = self.td.program()
        rows = p.randint(high=GAMES * MOVES, shape=[MINIBATCH], generator=self.dice)
        batch = p.value("pendulum.batch")[rows]
        x = batch[:, :3]
        actions, old_log_density, advantages, returns = (batch[:, i] for i in range(3, 7))
        policy_loss = p.ppo_loss(self.log_density(x, actions), old_log_density, advantages)
        value_loss = p.mse_loss(network(self.critic, x), returns)
        for name, loss, params, lr in [
            ("actor", policy_loss, [*self.actor.values(), self.log_std], 0.002),
            ("critic", value_loss, [*self.critic.values()], 0.005),
        ]:
            optimizer = self.td.adam(f"pendulum.{name}", params, lr=lr, max_grad_norm=1)
            optimizer.reset()
            p.minimize(loss, optimizer)
        return p


def main(seed: int = 0) -> None:
    # Each draw advances the generator, which is not worth a wait for the disk.
    agent, games = Agent(tensord.connect(durability="deferred"), seed), Pendulum(GAMES, seed)
    act, remember, learn = agent.acting(), agent.remembering(), agent.learning()
    episodes = []
    for count in range(1, MOST_BATCHES + 1):
        batch, scores = games.play(act, MOVES)
        episodes += scores
        mean = np.mean(episodes[-100:])
        print(f"mean return {mean:.0f} after {count * GAMES * MOVES:,} moves")
        if mean > SOLVED:
            return
        remember.run(**batch)
        learn.run(repeat=STEPS)
    sys.exit(1)


if __name__ == "__main__":
    main()
