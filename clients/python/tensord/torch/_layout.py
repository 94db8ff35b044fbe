"""What `param_groups` held when the daemon last followed it, so that a step has little to do."""

from itertools import compress, repeat
from operator import attrgetter, is_not

from torch import Tensor

from .._transport import encode_json
from ._names import Groups
from ._rules import Rule
from ._slots import Selection, Slot

GRAD = attrgetter("grad")


class Layout:
    def __init__(self, rule: Rule, groups: Groups, members: list[list[Slot]], spare: int) -> None:
        """The daemon's optimizer has `members`, and then `spare` tensors that take no step."""
        self._rule = rule
        self._key = self._key_of(groups)
        self.slots = [slot for slots in members for slot in slots]
        self._params = [slot.param for slot in self.slots]
        self._spare = spare
        self._with_moments = {
            slot
            for group, slots in zip(groups, members, strict=True)
            for slot in slots
            if rule.has_moments(group) or slot.has_master
        }
        # Those that the daemon does not step. Holding them also keeps their ids from being reused.
        self._inside = set(self._params)
        first = set(self._inside)
        self._outside = []
        for param in (param for group in groups for param in group["params"]):
            if param not in first:
                self._outside.append(param)
            first.discard(param)
        self._is_defined = [bool(slots) for slots in members]
        self._defined_rates = list(map(rule.defined_rates, compress(groups, self._is_defined)))
        self._rates = self._defined_rates
        self._overrides = b""
        self._selection: Selection | None = None

    def _key_of(self, groups: Groups) -> list[object]:
        rule = self._rule
        return [
            (list(map(id, group["params"])), rule.switches(group), rule.has_moments(group))
            for group in groups
        ]

    def is_current(self, groups: Groups) -> bool:
        return self._key_of(groups) == self._key and not any(
            map(is_not, map(GRAD, self._outside), repeat(None))
        )

    def check_all_are_stepped(self) -> None:
        for param in self._outside:
            if param.grad is None:
                continue
            if param in self._inside:
                raise RuntimeError("a parameter is listed twice, and the daemon steps each once")
            raise TypeError(
                "tensord.torch trains plain, dense tensors of floats, and no "
                f"{type(param.data).__name__} of {param.dtype} in {param.layout} on {param.device}"
            )

    def select(self) -> tuple[Selection, list[Tensor]]:
        """Those with gradients, and the gradients."""
        gradients = list(map(GRAD, self._params))
        mask = list(map(is_not, gradients, repeat(None)))
        if not self._selection or self._selection.mask != mask:
            self._selection = Selection(self.slots, mask, self._spare, self._rule.takes_sparse)
        return self._selection, list(compress(gradients, mask))

    def with_moments(self, selection: Selection) -> set[Slot]:
        return self._with_moments.intersection(selection.slots)

    def overrides(self, groups: Groups) -> bytes:
        """The rates that differ from the definition's, as JSON members with a comma after each."""
        rates = list(map(self._rule.rates, compress(groups, self._is_defined)))
        if rates != self._rates:
            changed = {
                f"{name}.{index}": value
                for index, pair in enumerate(zip(rates, self._defined_rates, strict=True))
                for name, value, defined in zip(self._rule.rate_names, *pair, strict=True)
                if value != defined
            }
            self._rates, self._overrides = rates, encode_json(changed)[1:-1] + b"," * bool(changed)
        return self._overrides
