"""Gymnasium's CartPole-v1 and Pendulum-v1, for many games at once and with NumPy alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Batch = dict[str, Array]

FIELDS = "x", "actions", "next_x", "rewards", "terminated", "truncated"


class Games(ABC):
    MOST_MOVES: int
    START: tuple[float, ...]  # how far from 0 each part of the state may begin

    def __init__(self, count: int, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.state = self.starts(count)
        self.moves, self.scores = np.zeros(count, int), np.zeros(count)

    def starts(self, count: int) -> Array:
        return self.random.uniform(-1, 1, (count, len(self.START))) * self.START

    def observe(self) -> Array:
        return self.state.astype("f4")

    @abstractmethod
    def advance(self, actions: Array) -> tuple[Array, Array]:
        """Returns the rewards, and which games are lost."""

    def play(self, act: Callable[[Array], Array], moves: int) -> tuple[Batch, list[float]]:
        """Returns FIELDS, each [moves, games, ...], and the scores of the episodes that ended."""
        rows, scores = [], []
        for _ in range(moves):
            actions = act(x := self.observe())
            rewards, terminated = self.advance(actions)
            self.moves += 1
            self.scores += rewards
            truncated = self.moves == self.MOST_MOVES
            rows.append((x, actions, self.observe(), rewards.astype("f4"), terminated, truncated))
            over = terminated | truncated
            scores += self.scores[over].tolist()
            self.state[over], self.moves[over], self.scores[over] = self.starts(over.sum()), 0, 0
        return dict(zip(FIELDS, map(np.stack, zip(*rows, strict=True)), strict=True)), scores


class CartPole(Games):
    """A push to the left (0) or the right (1) keeps a pole upright on a cart."""

    MOST_MOVES = 500
    START = 0.05, 0.05, 0.05, 0.05

    def advance(self, actions: Array) -> tuple[Array, Array]:
        pole_mass, mass, half_length = 0.1, 1.1, 0.5
        _, speed, angle, spin = self.state.T
        sin, cos = np.sin(angle), np.cos(angle)
        push = (20 * actions - 10 + pole_mass * half_length * spin**2 * sin) / mass
        turn = (9.8 * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / mass))
        acceleration = push - pole_mass * half_length * turn * cos / mass
        self.state += 0.02 * np.stack([speed, acceleration, spin, turn], 1)
        position, _, angle, _ = self.state.T
        return np.ones(len(actions)), (abs(position) > 2.4) | (abs(angle) > np.radians(12))


class Pendulum(Games):
    """A torque of at most 2, too weak to lift it, swings a pendulum up and holds it there."""

    MOST_MOVES = 200
    START = np.pi, 1

    def observe(self) -> Array:
        angle, spin = self.state.T
        return np.stack([np.cos(angle), np.sin(angle), spin], 1).astype("f4")

    def advance(self, actions: Array) -> tuple[Array, Array]:
        angle, spin = self.state.T
        torque = actions.clip(-2, 2)
        cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = (spin + 0.05 * (15 * np.sin(angle) + 3 * torque)).clip(-8, 8)
        self.state = np.stack([angle + 0.05 * spin, spin], 1)
        return -cost, np.zeros(len(actions), bool)
