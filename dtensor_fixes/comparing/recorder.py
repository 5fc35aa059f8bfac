"""Hooks every optimizer, numbers its steps, and decides which parameters go into each."""

from __future__ import annotations

import contextlib
import inspect
import logging
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch._C._dynamo.eval_frame import reset_code
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from dtensor_fixes.comparing.folder import Chunk, Entry, Writer, this_process
from dtensor_fixes.comparing.hooks import eager_only, unobserved
from dtensor_fixes.comparing.precision import PrecisionWatcher
from dtensor_fixes.comparing.same_init import SameInit
from dtensor_fixes.models import Models, NamedParameter
from dtensor_fixes.patching.log import LOGGER, warn_once_per_job
from dtensor_fixes.patching.torch_state import keep_dynamo_out

if TYPE_CHECKING:
    from dtensor_fixes.comparing.step import Step

# Torch puts this around the `step` of every optimizer, to call the hooks.
_STEP_WRAPPER = Optimizer.profile_hook_step(Optimizer.step)
# More models with the same names than this are made anew by the job, and the recording would never end.
_MOST_NAMESAKES = 16


@contextlib.contextmanager
def recording(folder: Path, steps: int, same_init: bool) -> Iterator[None]:
    recorder = Recorder(folder, steps, same_init)
    recorder.start()
    try:
        yield
    finally:
        recorder.stop()
    if not recorder.has_seen_a_step:
        warn_once_per_job(f"nothing was recorded in {folder}, because no optimizer made a step")


class _CannotGoOn(Exception):
    """The message is the reason that the user is given."""


class Recorder:
    def __init__(self, folder: Path, steps: int, same_init: bool) -> None:
        self._folder, self._steps = folder, steps
        self._models, self._watcher = Models(), PrecisionWatcher()
        self._same_init = SameInit(self._models) if same_init else None
        self._hooks = contextlib.ExitStack()
        self._writer: Writer | None = None
        self.has_seen_a_step = self._has_stopped = False

        self._finished: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._under_way: Step | None = None
        # Each model's number, and what is added to its names if an earlier model has taken them.
        self._labels: weakref.WeakKeyDictionary[nn.Module | Optimizer, tuple[int, str]] = weakref.WeakKeyDictionary()
        self._label_count = 0
        self._names_taken: set[str] = set()
        # By name, so that it holds for an optimizer that is made anew for each step.
        self._steps_made: Counter[str] = Counter()
        self._last_recorded: Counter[str] = Counter()

    def start(self) -> None:
        # Torch's optimizers break the graph. If Dynamo then compiled the wrapper, it would leave the hooks out.
        keep_dynamo_out(_STEP_WRAPPER)
        self._hooks.callback(reset_code, _STEP_WRAPPER.__code__)
        self._hooks.enter_context(register_optimizer_step_pre_hook(eager_only(self._before_step)))
        self._hooks.enter_context(register_optimizer_step_post_hook(eager_only(self._after_step)))
        for helper in filter(None, [self._watcher, self._same_init]):
            helper.start()
            self._hooks.callback(helper.stop)

    def stop(self) -> None:
        self._hooks.close()

    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._has_stopped or optimizer in self._finished or not _is_training_step():
            return None
        self.has_seen_a_step, self._under_way = True, None
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._begin_after(kwargs["closure"], optimizer)}
        if len(args) > 1 and callable(args[1]) and not isinstance(args[1], nn.Module):
            return (args[0], self._begin_after(args[1], optimizer), *args[2:]), kwargs
        self._begin(optimizer)
        return None

    def _begin_after(self, closure: Callable[..., Any], optimizer: Optimizer) -> Callable[..., Any]:
        """With a closure, as under Lightning, the gradients are computed inside the step."""
        begin = eager_only(self._begin)

        def closure_then_begin(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            if self._under_way is None:
                begin(optimizer)
            return loss

        keep_dynamo_out(closure_then_begin)
        return closure_then_begin

    def _begin(self, optimizer: Optimizer) -> None:
        with self._sparing_the_job():
            self._begin_step(optimizer)

    def _begin_step(self, optimizer: Optimizer) -> None:
        # Not at the top: importing DTensor takes a second, which a process that trains nothing is spared.
        from dtensor_fixes.comparing.step import Step

        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise _CannotGoOn("the optimizer's step is being captured in a CUDA graph; switch those off for this run")
        own = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        models = self._models.holding(own)
        candidates = self._describe(optimizer, own, models)
        number = 1 + max((self._steps_made[entry.names[0]] for _, entry in candidates if entry.is_optimized), default=0)
        if number > self._steps:
            self._finished.add(optimizer)
            return
        chosen = [(parameter, entry) for parameter, entry in candidates if self._claim(entry, number)]
        precision = self._watcher.precision([model for model, _ in models], own)
        self._end_first_pass([model for model, _ in models], number)
        with unobserved():
            # A GradScaler leaves it to a fused optimizer to unscale the gradients.
            is_fused = getattr(optimizer, "_step_supports_amp_scaling", False)
            scale = getattr(optimizer, "grad_scale", None) if is_fused else None
            self._under_way = Step(Chunk(number, type(optimizer).__name__, precision, []), chosen, scale)

    def _after_step(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        if self._under_way is None or not _is_training_step():
            return
        from dtensor_fixes.comparing.sketch import release_weights

        step, self._under_way = self._under_way, None
        with self._sparing_the_job():
            if self._writer is None:
                self._writer = Writer(self._folder, this_process(self._steps, self._same_init is not None))
            with unobserved():
                step.finish(self._writer)
        if step.number == self._steps:
            self._finished.add(optimizer)
            release_weights()

    @contextlib.contextmanager
    def _sparing_the_job(self) -> Iterator[None]:
        try:
            yield
        except _CannotGoOn as reason:
            self._give_up(str(reason))
        except OSError as error:
            self._give_up(f"{error.filename or self._folder} cannot be written: {error.strerror}")
        except Exception:
            self._give_up(f"it has failed; please report this:\n{traceback.format_exc()}")

    def _give_up(self, reason: str) -> None:
        """The job goes on. `compare` will name the steps that are missing."""
        self._has_stopped = True
        logging.getLogger(LOGGER).warning("dtensor-fixes: the recording stops here, because %s", reason)

    def _end_first_pass(self, models: list[nn.Module], number: int) -> None:
        self._watcher.stop()
        if self._same_init is not None and number == 1:
            self._same_init.stop()
            if not models or not all(map(self._same_init.has_seen, models)):
                warn_once_per_job("--same-init has not filled a model that is being trained: it saw no call of it")

    def _claim(self, entry: Entry, number: int) -> bool:
        """Whether to record a parameter now. One that no optimizer has is recorded along with the rest of its model."""
        name = entry.names[0]
        if entry.is_optimized:
            self._steps_made[name] = number
        elif self._steps_made[name] or self._last_recorded[name] >= number:
            return False
        self._last_recorded[name] = number
        return True

    def _describe(
        self, optimizer: Optimizer, own: list[torch.Tensor], models: list[tuple[nn.Module, list[NamedParameter]]]
    ) -> list[tuple[torch.Tensor, Entry]]:
        own_ids = set(map(id, own))
        held = {id(named.parameter) for _, parameters in models for named in parameters}
        described: dict[int, tuple[torch.Tensor, Entry]] = {}
        for owner, parameters in [*models, (optimizer, _outside_models(optimizer, held))]:
            owner_number, suffix = self._label(owner, parameters)
            is_pipelined = any(named.stage is not None for named in parameters)
            for position, (parameter, _, names, stage) in enumerate(parameters):
                if is_pipelined and stage is None and parameter.grad is None:
                    continue  # This rank has built the whole model, and another one runs this part.
                entry = Entry(
                    names=[name + suffix for name in names],
                    shape=[] if nn.parameter.is_lazy(parameter) else list(parameter.shape),
                    dtype=str(parameter.dtype).removeprefix("torch."),
                    stage=stage,
                    position=[stage or 0, owner_number, position],
                    is_optimized=id(parameter) in own_ids,
                    has_gradient=parameter.grad is not None,
                )
                described.setdefault(id(parameter), (parameter, entry))
        return list(described.values())

    def _label(self, owner: nn.Module | Optimizer, parameters: list[NamedParameter]) -> tuple[int, str]:
        """If a generator and a discriminator both have a `0.weight`, that of the later to step is `0.weight#2`."""
        if not parameters:
            return 0, ""
        if owner not in self._labels:
            suffix, count = "", 1
            while any(named.names[0] + suffix in self._names_taken for named in parameters):
                count += 1
                suffix = f"#{count}"
            if count > _MOST_NAMESAKES:
                raise _CannotGoOn(f"the job keeps making new optimizers for new tensors named {parameters[0].names[0]}")
            self._names_taken.update(named.names[0] + suffix for named in parameters)
            self._labels[owner] = self._label_count, suffix
            self._label_count += 1
        return self._labels[owner]


def _outside_models(optimizer: Optimizer, held: set[int]) -> list[NamedParameter]:
    """Tensors that no module holds go by the names that the optimizer was given, or else by their place in it."""
    found = []
    for group_number, group in enumerate(optimizer.param_groups):
        for position, parameter in enumerate(group["params"]):
            if id(parameter) not in held:
                name = group["param_names"][position] if "param_names" in group else f"group{group_number}.{position}"
                found.append(NamedParameter(parameter, parameter, [name], None))
    return found


def _is_training_step() -> bool:
    """Not the step of an optimizer inside another, nor the empty one with which a state dict creates the state."""
    frame, depth = inspect.currentframe(), 0
    while frame is not None:
        if frame.f_code.co_name.endswith("init_optim_state"):  # Torch's, or torchtitan's.
            return False
        depth += frame.f_code is _STEP_WRAPPER.__code__
        frame = frame.f_back
    return depth == 1
