"""Does the same random things to tensord's optimizer and to PyTorch's, and compares the two."""

import copy
import io
import os
import pickle
import random
from collections import defaultdict

import pytest
import torch
from harness import DEVICE

import tensord.torch

SEEDS = int(os.environ.get("TENSORD_TEST_SEEDS", "3"))
ACTIONS = 120
SHAPES = [(), (1,), (3,), (3,), (2, 3), (3, 3), (0, 2), (2, 1, 2, 2)]
DTYPES = [torch.float32] * 3 + [torch.float64, torch.complex64]
ADAM_SETTINGS = {
    "lr": [0.0, 0.01, 0.05],
    "betas": [(0.9, 0.999), (0.5, 0.8), (0.0, 0.9)],
    "eps": [1e-3, 0.1],
    "weight_decay": [0, 0.1],
    "amsgrad": [False, True],
    "maximize": [False, True],
    "decoupled_weight_decay": [False, True],
}
SGD_SETTINGS = {
    "lr": [0.0, 0.01, 0.05],
    "momentum": [0, 0.5, 0.9],
    "weight_decay": [0, 0.1],
    "maximize": [False, True],
}


pytestmark = pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")


class User:
    """Each method whose name starts with `does_` is something that a training script may do."""

    def __init__(self, seed, algorithm, make, place):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.algorithm = algorithm
        self.settings = SGD_SETTINGS if algorithm == "SGD" else ADAM_SETTINGS
        self.make, self.place = make, place
        self.params = []  # all that there have been
        self.held = []  # whatever it has kept a reference to
        self.calls = []  # of hooks
        self.checkpoint = None
        self.optimizer = make([self.new_group(), self.new_group()])

    def values(self, shape, dtype):
        return torch.randn(shape, dtype=dtype, generator=self.generator).to(DEVICE)

    def like(self, tensor):
        return self.values(tensor.shape, tensor.dtype)

    def new_param(self):
        values = self.values(self.random.choice(SHAPES), self.random.choice(DTYPES))
        if values.dim() == 4 and self.random.random() < 0.5:
            values = values.contiguous(memory_format=torch.channels_last)
        self.params.append(torch.nn.Parameter(values, self.random.random() < 0.8))
        return self.params[-1]

    def new_group(self):
        group = {name: self.random.choice(values) for name, values in self.settings.items()}
        if self.algorithm == "SGD":
            group.update(self.random.choice([{}, {"dampening": 0.3}, {"nesterov": True}]))
        return {"params": [self.new_param() for _ in range(self.random.randrange(4))], **group}

    def listed(self):
        return [param for group in self.optimizer.param_groups for param in group["params"]]

    def some_group(self):
        return self.random.choice(self.optimizer.param_groups)

    def some_param(self):
        if not self.listed():
            self.does_append_a_parameter()
        return self.random.choice(self.listed())

    def moment_names(self, param):
        names = set(self.optimizer.state.get(param, ())) - {"step", "note", "max_exp_avg_sq"}
        return sorted(names)

    def take_out(self, param):
        for group in self.optimizer.param_groups:
            group["params"][:] = [each for each in group["params"] if each is not param]

    def backward(self):
        for param in self.listed():
            if not param.requires_grad or self.random.random() < 0.15:
                continue
            gradient, way = self.like(param), self.random.random()
            if param.grad is not None and way < 0.3:
                param.grad += gradient
            elif param.dim() == 2 and way < 0.5:
                param.grad = gradient.t().contiguous().t()
            else:
                param.grad = self.place(gradient) if way < 0.9 else gradient

    def step(self, closure=None):
        if isinstance(self.optimizer, torch.optim.Adam) and not hasattr(self.optimizer, "recover"):
            self.provide_maxima()
        return self.optimizer.step(closure)

    def provide_maxima(self):
        """PyTorch's fails if amsgrad is turned on later. Ours starts them from zero."""
        for group in self.optimizer.param_groups:
            for param in group["params"]:
                if group["amsgrad"] and (entry := self.optimizer.state.get(param)):
                    entry.setdefault("max_exp_avg_sq", torch.zeros_like(param))

    def does_train(self):
        for _ in range(self.random.randint(1, 3)):
            self.backward()
            self.step()
            if self.random.random() < 0.7:
                self.optimizer.zero_grad(set_to_none=self.random.random() < 0.7)

    def does_step_with_a_closure(self):
        self.calls.append(self.step(lambda: self.backward() or torch.is_grad_enabled()))

    def does_change_a_setting(self):
        name = self.random.choice(sorted(self.settings))
        self.some_group()[name] = self.random.choice(self.settings[name])

    def does_overshoot_a_schedule(self):
        self.some_group()["lr"] = -0.01

    def does_use_a_tensor_as_lr(self):
        group = self.some_group()
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].mul_(0.5)
        else:
            group["lr"] = torch.tensor(0.02, dtype=torch.float64)

    def does_add_a_group(self):
        self.optimizer.add_param_group(self.new_group())

    def does_rearrange_the_groups(self):
        groups = self.optimizer.param_groups
        self.optimizer.param_groups = self.random.sample(groups, len(groups))
        self.random.shuffle(self.some_group()["params"])

    def does_append_a_parameter(self):
        self.some_group()["params"].append(self.new_param())

    def does_remove_a_parameter(self):
        param = self.some_param()
        self.take_out(param)
        if self.random.random() < 0.5:
            self.optimizer.state.pop(param, None)

    def does_move_any_parameter_to_a_group(self):
        if self.params:
            param = self.random.choice(self.params)
            self.take_out(param)
            self.some_group()["params"].append(param)

    def does_freeze_or_thaw(self):
        param = self.some_param()
        param.requires_grad_(not param.requires_grad).grad = None

    def does_write_weights(self):
        param = self.some_param()
        with torch.no_grad():
            self.random.choice([param, param.data]).copy_(self.like(param))

    def does_assign_data(self):
        param = self.some_param()
        if self.random.random() < 0.5:
            self.held.append(param.data)
        param.data = self.like(param)
        if self.random.random() < 0.5:
            self.held.append(param.detach())

    def does_swap_data(self):
        param = self.some_param()
        alike = [each for each in self.listed() if each.shape == param.shape]
        other = self.random.choice([each for each in alike if each.dtype == param.dtype])
        param.data, other.data = other.data, param.data

    def does_transpose_data(self):
        param = self.some_param()
        if param.shape == (3, 3):
            param.data = param.data.t()

    def change_state(self, param, change):
        entry = self.optimizer.state.get(param, {})
        for name in set(entry) - {"step", "note"}:
            entry[name] = change(entry[name]).clone()

    def does_change_a_type(self):
        param = self.some_param()
        if not param.is_complex():
            dtype = torch.float64 if param.dtype == torch.float32 else torch.float32
            param.data, param.grad = param.data.to(dtype), None
            self.change_state(param, lambda tensor: tensor.to(dtype))

    def does_resize_data(self):
        param = self.some_param()
        if param.dim() and len(param) > 1:
            param.data, param.grad = param.data[:-1], None
            self.change_state(param, lambda tensor: tensor[:-1])

    def does_prune(self):
        param = self.some_param()
        if param.dim():
            rows = self.random.choices(range(len(param)), k=2) if len(param) else []
            self.params.append(pruned := torch.nn.Parameter(param.detach()[rows]))
            self.change_state(param, lambda tensor: tensor[rows])
            if param in self.optimizer.state:
                self.optimizer.state[pruned] = self.optimizer.state.pop(param)
            for group in self.optimizer.param_groups:
                group["params"] = [pruned if each is param else each for each in group["params"]]

    def does_edit_a_moment(self):
        param = self.some_param()
        if names := self.moment_names(param):
            entry, name = self.optimizer.state[param], self.random.choice(names)
            if self.random.random() < 0.5:
                entry[name].data.mul_(0.5)
            else:
                entry[name] = entry[name] * 2

    def does_edit_a_count(self):
        entry = self.optimizer.state.get(self.some_param(), {})
        if "step" in entry:
            entry["step"] += 3

    def does_add_a_key(self):
        param = self.some_param()
        if self.moment_names(param):
            self.optimizer.state[param]["note"] = torch.ones_like(param)
        self.optimizer.state["shared"] = {"note": torch.tensor(self.random.random())}

    def does_hold_some_state(self):
        param, way = self.some_param(), self.random.randrange(4)
        if way == 0:
            self.held.append(self.optimizer.state[param])
        elif way == 1:
            self.held.append(self.optimizer.state)
        elif names := self.moment_names(param):
            tensor = self.optimizer.state[param][self.random.choice(names)]
            self.held.append(tensor if way == 2 else tensor.detach())

    def does_write_to_what_it_holds(self):
        for each in self.held:
            for tensor in [each] if torch.is_tensor(each) else dict(each).items():
                if torch.is_tensor(tensor):
                    tensor.mul_(0.5)
                elif isinstance(tensor[0], str) and tensor[0] in ("exp_avg", "momentum_buffer"):
                    tensor[1].mul_(0.5)

    def does_let_go(self):
        self.held.clear()

    def does_clear_state(self):
        state, param, way = self.optimizer.state, self.some_param(), self.random.randrange(5)
        if way == 0:
            state.clear()
        elif way == 1:
            state[param].clear()
        elif way == 2:
            state[param] = {}
        elif param in state:
            del state[param]

    def does_replace_the_state(self):
        entries = self.optimizer.state if self.random.random() < 0.7 else {}
        self.optimizer.state = defaultdict(dict, entries)
        if self.random.random() < 0.3:
            self.held.append(self.optimizer.state)

    def drop_strays(self):
        """state_dict() fails on the state of a parameter that is in no group."""
        listed = set(self.listed())
        for key in list(self.optimizer.state):
            if torch.is_tensor(key) and key not in listed:
                del self.optimizer.state[key]

    def signature(self):
        groups = self.optimizer.param_groups
        return [[(each.shape, each.dtype) for each in group["params"]] for group in groups]

    def does_save(self):
        self.drop_strays()
        file = io.BytesIO()
        torch.save(self.optimizer.state_dict(), file)
        self.checkpoint = self.signature(), file.getvalue()

    def does_load(self):
        if not self.checkpoint or self.checkpoint[0] != self.signature():
            self.does_save()
        self.optimizer.load_state_dict(torch.load(io.BytesIO(self.checkpoint[1])))

    def does_load_a_wrong_state(self):
        self.drop_strays()
        wrong = copy.deepcopy(self.optimizer.state_dict())
        wrong["param_groups"].append(wrong["param_groups"][0])
        with pytest.raises(ValueError, match="number of parameter groups"):
            self.optimizer.load_state_dict(wrong)

    def does_go_through_pytorchs_optimizer(self):
        self.drop_strays()
        groups = [{"params": group["params"]} for group in self.optimizer.param_groups]
        other = getattr(torch.optim, self.algorithm)(groups)
        other.load_state_dict(copy.deepcopy(self.optimizer.state_dict()))
        self.optimizer.load_state_dict(other.state_dict())

    def does_go_on_with_a_copy(self):
        both = self.params, self.optimizer
        is_pickled = self.random.random() < 0.5
        for param in self.params:
            param.grad = None
        self.held.clear()
        self.params, self.optimizer = (
            pickle.loads(pickle.dumps(both)) if is_pickled else copy.deepcopy(both)
        )

    def does_register_hooks(self):
        calls = self.calls
        for name in ("step", "state_dict", "load_state_dict"):
            for when in ("pre", "post"):
                if self.random.random() < 0.3:
                    register = getattr(self.optimizer, f"register_{name}_{when}_hook")
                    register(lambda *_, hook=(name, when): calls.append(hook))

    def comparable(self, value):
        if not isinstance(value, dict):
            return value
        indices = {id(param): index for index, param in enumerate(self.params)}
        return {
            indices.get(id(key), key): self.comparable(each)
            for key, each in value.items()
            if not (isinstance(key, str) and key == "max_exp_avg_sq" and not each.any())
        }

    def visible(self, looks):
        seen = {
            "params": self.params,
            "has state": [p in self.optimizer.state for p in self.params],
        }
        seen["gradients"] = [param.grad for param in self.params]
        seen["held"] = [self.comparable(each) for each in self.held]
        return {**seen, "state": self.comparable(self.optimizer.state)} if looks else seen


NAMES = [name for name in vars(User) if name.startswith("does_")]
WEIGHTS = [12 if name == "does_train" else 1 for name in NAMES]


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("algorithm", ["Adam", "AdamW", "SGD"])
def test_random_actions_give_pytorchs_results(td, link, algorithm, seed):
    name = f"{algorithm}-{seed}-{link.shares_memory}" if seed % 3 == 2 else None
    ours = User(
        seed,
        algorithm,
        lambda groups: getattr(tensord.torch, algorithm)(
            groups, foreach=False, client=td, name=name
        ),
        link.place,
    )
    theirs = User(
        seed,
        algorithm,
        lambda groups: getattr(torch.optim, algorithm)(groups, foreach=False),
        torch.clone,
    )
    chooser = random.Random(f"{algorithm}{seed}")
    actions = chooser.choices(NAMES, WEIGHTS, k=ACTIONS)
    for count, action in enumerate(actions, 1):
        for user in theirs, ours:
            getattr(user, action)()
        if chooser.random() < 0.1:
            link.empty_cache()
        # A look brings the state here, so odd seeds also try what happens without one.
        looks = seed % 2 == 0 or count % 20 == 0
        torch.testing.assert_close(
            ours.visible(looks),
            theirs.visible(looks),
            rtol=2e-4,
            atol=2e-5,
            msg=lambda text, done=actions[:count]: f"{text}\nafter {done}",
        )
        assert ours.calls == theirs.calls
    ours.optimizer.add_param_group({"params": [torch.ones(1, device=DEVICE, requires_grad=True)]})
    ours.does_train()
    assert ours.optimizer.shares_memory == link.shares_memory
    ours.optimizer.close()
    assert td.tensors("torch-") == []
