"""What a job consists of, how one is drawn, and which jobs are simpler. This does not import torch."""

import dataclasses
import itertools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

MOST_RANKS = 6
ONE_STAGE_SCHEDULES = ("GPipe", "1F1B")
V_SCHEDULES = ("ZBVZeroBubble", "DualPipeV")
SCHEDULES = (*ONE_STAGE_SCHEDULES, "LoopedBFS", "Interleaved1F1B", "InterleavedZeroBubble", *V_SCHEDULES)
OPTIMIZERS = ("sgd", "sgd-foreach", "adamw", "adamw-foreach", "adamw-fused", "rmsprop-foreach")


class Degrees(NamedTuple):
    """The ranks of one pipeline stage. `replicate` and `shard` together are HSDP."""

    replicate: int = 1
    shard: int = 1
    tp: int = 1


@dataclasses.dataclass(frozen=True)
class Job:
    """Each default is the plainest choice, so a job is described by the fields that differ."""

    degrees: Degrees = Degrees()  # noqa: RUF009 (a tuple)
    schedule: str | None = None  # over two ranks
    # The model.
    tied: bool = False
    experts: bool = False
    branch: str | None = None  # "inline" or "unit": a layer that every other microbatch skips
    frozen: bool = False
    uneven: bool = False  # no size divides by 2 or by 3
    # Tensor parallelism.
    dtensor_activations: bool = False
    sequence_parallel: bool = False
    loss_parallel: bool = False
    # Training.
    checkpointing: bool = False
    compile: str | None = None  # "blocks" or "whole"
    mixed_precision: bool = False
    accumulation: bool = False
    clipping: bool = False
    optimizer: str = "sgd"
    # Before the last step.
    resume: str | None = None  # "sharded", "full" or "broadcast"
    resumed_degrees: Degrees | None = None

    @property
    def pipeline_ranks(self) -> int:
        return 2 if self.schedule else 1

    @property
    def ranks(self) -> int:
        return self.pipeline_ranks * math.prod(self.degrees)

    @property
    def features(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self) if getattr(self, field.name) != field.default]

    def __str__(self) -> str:
        return f"Job({', '.join(f'{name}={getattr(self, name)!r}' for name in self.features)})"

    def is_valid(self) -> bool:
        """False of what torch's documentation rules out, and of features that would do nothing."""
        has_tp = self.degrees.tp > 1 or (self.resumed_degrees is not None and self.resumed_degrees.tp > 1)
        faults = (
            not 2 <= self.ranks <= MOST_RANKS,
            not has_tp and (self.dtensor_activations or self.sequence_parallel or self.loss_parallel),
            # from_local takes plain activations for even shards.
            has_tp and self.uneven and not self.dtensor_activations,
            # Stages send plain tensors, and have their own weights and their own part of the state.
            self.schedule is not None and (self.dtensor_activations or self.tied or self.resume == "broadcast"),
            (self.resume is None) != (self.resumed_degrees is None),
            self.resumed_degrees is not None and math.prod(self.resumed_degrees) != math.prod(self.degrees),
        )
        return not any(faults)


_ALL_DEGREES = [Degrees(*degrees) for degrees in itertools.product((1, 2), (1, 2, 3), (1, 2, 3))]


def draw_job(seed: int, number: int) -> Job:
    draws = random.Random(f"{seed}/{number}")

    def sometimes(share: float) -> bool:
        return draws.random() < share

    # The ranks come first, or the jobs that have fewer rules to break would crowd out the others.
    schedule = draws.choice(SCHEDULES) if sometimes(0.3) else None
    fitting = [degrees for degrees in _ALL_DEGREES if Job(degrees, schedule).is_valid()]
    [degrees] = draws.choices(fitting, weights=[1 / math.prod(degrees) for degrees in fitting])
    while True:
        resume = draws.choice(("sharded", "full", "broadcast")) if sometimes(0.3) else None
        alike = [other for other in fitting if math.prod(other) == math.prod(degrees)]
        others = [other for other in alike if other != degrees] or alike
        job = Job(
            degrees,
            schedule,
            tied=sometimes(0.3),
            experts=sometimes(0.3),
            branch=draws.choice(("inline", "unit")) if sometimes(0.3) else None,
            frozen=sometimes(0.25),
            uneven=sometimes(0.5),
            dtensor_activations=sometimes(0.4),
            sequence_parallel=sometimes(0.5),
            loss_parallel=sometimes(0.4),
            checkpointing=sometimes(0.3),
            compile=draws.choice(("blocks", "blocks", "whole")) if sometimes(0.25) else None,
            mixed_precision=sometimes(0.3),
            accumulation=sometimes(0.4),
            clipping=sometimes(0.5),
            optimizer=draws.choice(OPTIMIZERS),
            resume=resume,
            resumed_degrees=draws.choice(others) if resume else None,
        )
        if job.is_valid():
            return job


def simpler_jobs(job: Job) -> Iterator[Job]:
    """Those with one feature less, or with fewer ranks."""
    plainest = Job()
    candidates = [dataclasses.replace(job, resume=None, resumed_degrees=None)]
    candidates += [dataclasses.replace(job, **{name: getattr(plainest, name)}) for name in job.features]
    for name, degree in job.degrees._asdict().items():
        for smaller in range(1, degree):
            candidates.append(dataclasses.replace(job, degrees=job.degrees._replace(**{name: smaller})))
    return (candidate for candidate in candidates if candidate != job and candidate.is_valid())
