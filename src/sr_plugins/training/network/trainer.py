"""The training loop of every network, on every device."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import inf, isfinite
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.backward.function import KernelInterpreter
from sr_plugins.engine.pytorch import Interpreter
from sr_plugins.engine.weights import Arrays
from sr_plugins.errors import InputError, ModelError
from sr_plugins.runtime.atomic import write_atomically
from sr_plugins.training.network.cuda_graph import CapturedFunction
from sr_plugins.training.network.recipe import Recipe
from sr_plugins.training.network.soap import Soap

_MAX_CONSECUTIVE_OVERFLOWS = 12
_CLIP_RATIO = 2.0  # of the gradient's norm to its running mean
_BASIS_INTERVAL = {"cpu": 40, "cuda": 200}  # steps; a GPU's factorizations are relatively slow


class DivergedError(ModelError):
    """The loss or its gradient is not finite, step after step."""


class Task(Protocol):
    """What a network learns. Step n, counted from 1, trains `graphs[n % len(graphs)]`."""

    @property
    def recipe(self) -> Recipe: ...

    @property
    def graphs(self) -> Sequence[Graph]: ...

    def generate_batches(
        self, first_step: int, seed: int, device: torch.device
    ) -> Iterator[Sequence[Tensor]]:
        """Yield each step's input and then its targets, with the same shapes for one graph."""

    def compute_loss(self, output: Tensor, targets: Sequence[Tensor], progress: Tensor) -> Tensor:
        """Return a scalar, without synchronizing. `progress` goes from 0 to 1."""


class Trainer:
    """The device "cpu" uses the engine's kernels. Any other, such as "cpu:0", uses PyTorch's."""

    def __init__(
        self,
        arrays: Arrays,
        task: Task,
        *,
        minutes: float,
        seed: int = 0,
        device: str = "cpu",
        learning_rate_gains: Mapping[str, float] | None = None,
    ) -> None:
        self.task, self.recipe, self.minutes, self.seed = task, task.recipe, minutes, seed
        self.step, self.seconds, self.cpu_seconds = 0, 0.0, 0.0
        self.device, self._arrays, self._overflow_count = torch.device(device), arrays, 0

        # Parameters that share their shape, their gain and their graphs form one stack.
        groups = defaultdict(list)
        for name, array in arrays.items():
            users = tuple(name in graph.parameter_shapes for graph in task.graphs)
            if any(users):
                groups[users, (learning_rate_gains or {}).get(name, 1.0), array.shape].append(name)
        self._names, self._gains = list(groups.values()), [gain for _, gain, _ in groups]
        self.stacks = [
            self._create_tensor(np.stack([arrays[name] for name in names])).requires_grad_()
            for names in self._names
        ]
        # Tensors, so that a captured step reads their current values.
        self._learning_rate, self._progress, self._mean_norm = map(self._create_tensor, [0] * 3)
        self._loss_scale = self._create_tensor(1 if self.device.type == "cpu" else 1024)
        self._rates = {gain: self._create_tensor(0) for gain in self._gains}
        self.optimizer = self._create_optimizer()

        self._step_functions: dict[Graph, Callable[[Sequence[Tensor]], Tensor]] = {}
        for graph in set(task.graphs):
            interpreter = (KernelInterpreter if device == "cpu" else Interpreter)(graph)
            function = partial(self._take_step, interpreter)
            is_cuda = self.device.type == "cuda"
            self._step_functions[graph] = CapturedFunction(function) if is_cuda else function

    @property
    def progress(self) -> float:
        """The completed fraction of the run, by whichever limit is nearer."""
        return max(self.seconds / (60 * self.minutes), self.step / (self.recipe.steps or inf))

    def run(self) -> Iterator[float]:
        """Take steps until the budget is spent, and yield the loss of each."""
        batches = self.task.generate_batches(self.step + 1, self.seed, self.device)
        while self.progress < 1:
            start_time, start_cpu_time, step = time.monotonic(), time.process_time(), self.step + 1
            self._learning_rate.fill_(self.recipe.get_learning_rate(step, self.progress))
            self._progress.fill_(self.progress)
            batch = [tensor.to(self.device, non_blocking=True) for tensor in next(batches)]
            graph = self.task.graphs[step % len(self.task.graphs)]
            loss = self._step_functions[graph](batch).item()
            # A rare batch overflows float16 in a healthy network. It changes no weight.
            self._overflow_count = 0 if isfinite(loss) else self._overflow_count + 1
            if self._overflow_count > _MAX_CONSECUTIVE_OVERFLOWS:
                raise DivergedError(f"Training diverged at step {step}. Lower the learning rate.")
            interval = _BASIS_INTERVAL.get(self.device.type, _BASIS_INTERVAL["cuda"])
            if isinstance(self.optimizer, Soap) and (step % interval == 0 or step in (10, 20)):
                self.optimizer.update_bases()
            self.step = step
            self.seconds += time.monotonic() - start_time
            self.cpu_seconds += time.process_time() - start_cpu_time
            yield loss

    def get_arrays(self, stacks: Sequence[Tensor] | None = None) -> dict[str, NDArray[Any]]:
        """Return all parameters, with the trained ones from `stacks` if that is given."""
        trained = self._unstack(stacks or self.stacks).items()
        return {**self._arrays, **{name: x.numpy(force=True).copy() for name, x in trained}}

    def save_state(self, path: Path, settings: dict[str, Any]) -> None:
        """Save what an interrupted run needs to resume, and the `settings` that identify it."""
        counters = [self.step, self.seconds, self.cpu_seconds]
        tensors = [tensor.detach() for tensor in (*self.stacks, self._mean_norm)]
        with write_atomically(path) as temporary_path:
            state = self.optimizer.state_dict()["state"]
            torch.save([settings, tensors, state, counters], temporary_path)

    @torch.no_grad()
    def load_state(self, path: Path, settings: dict[str, Any]) -> None:
        try:
            saved, tensors, state, counters = torch.load(path, self.device, weights_only=True)
        except Exception as error:  # unpickling fails in many ways
            raise InputError(
                f"{path} is damaged, or from another version. Delete it to restart the run."
            ) from error
        if changes := [
            f"{key} {value}" for key, value in saved.items() if value != settings.get(key)
        ]:
            raise InputError(
                f"{path} is from another run, with {', '.join(changes)}. Repeat that run's "
                "command, delete the file, or choose another output."
            )
        for target, tensor in zip((*self.stacks, self._mean_norm), tensors, strict=True):
            target.copy_(tensor)
        self.optimizer.state.update({self.stacks[index]: state[index] for index in state})
        self.step, self.seconds, self.cpu_seconds = counters

    @torch.enable_grad()
    def _take_step(
        self, interpreter: Interpreter | KernelInterpreter, batch: Sequence[Tensor]
    ) -> Tensor:
        """Return the loss, or infinity if the gradient overflowed."""
        is_cpu, (image, *targets) = self.device.type == "cpu", batch
        # A captured graph cannot hold autocast's cached copies of the weights.
        with torch.autocast(self.device.type, torch.float16, not is_cpu, cache_enabled=False):
            image = image.contiguous(memory_format=torch.channels_last)
            output = interpreter.run(image, self._unstack(self.stacks))
        loss = self.task.compute_loss(output.float(), targets, self._progress)
        self.optimizer.zero_grad()
        (loss * self._loss_scale).backward()
        with torch.no_grad():
            gradients = [stack.grad for stack in self.stacks if stack.grad is not None]
            norm = torch.nn.utils.get_total_norm(gradients) / self._loss_scale
            is_finite, mean = (loss + norm).isfinite(), self._mean_norm
            mean.copy_(torch.where(is_finite & (mean == 0), norm, mean))
            clipped = torch.where(is_finite, norm.minimum(_CLIP_RATIO * mean), mean)
            factor = torch.where(is_finite, clipped / (norm + 1e-20) / self._loss_scale, 0)
            mean.lerp_(clipped, 0.03)
            for gradient in gradients:
                gradient.nan_to_num_(0, 0, 0).mul_(factor)
            for gain, rate in self._rates.items():
                rate.copy_(gain * self._learning_rate * is_finite)
            self.optimizer.step()
            if not is_cpu:  # the CPU kernels scale each gradient by themselves
                self._loss_scale.mul_(0.5 + 0.501 * is_finite).clamp_(1, 2**20)
            return torch.where(is_finite, loss, inf)

    def _create_optimizer(self) -> torch.optim.Optimizer:
        groups = [
            {"params": [stack], "lr": self._rates[gain]}
            for stack, gain in zip(self.stacks, self._gains, strict=True)
        ]
        if self.recipe.optimizer == "soap":
            return Soap(groups, self.recipe.weight_decay)
        is_cuda = self.device.type == "cuda"
        return torch.optim.AdamW(groups, weight_decay=self.recipe.weight_decay, capturable=is_cuda)

    def _unstack(self, stacks: Sequence[Tensor]) -> dict[str, Tensor]:
        pairs = zip(self._names, stacks, strict=True)
        return {k: v for names, stack in pairs for k, v in zip(names, stack.unbind(), strict=True)}

    def _create_tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)
