"""Stops a job, and goes on with its weights and its optimizer's state on another mesh."""

from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict

from dtensor_fixes.reproducers.harness import shared_folder
from scripts.jobs.job import Degrees
from scripts.jobs.training import OnMesh


def resumed(stopped: OnMesh, degrees: Degrees) -> OnMesh:
    how, fresh = stopped.job.resume, OnMesh(stopped.job, degrees)
    if how == "sharded":
        dcp.save(_state_of(stopped, StateDictOptions()), checkpoint_id=shared_folder() / "checkpoint")
        state = _state_of(fresh, StateDictOptions())
        dcp.load(state, checkpoint_id=shared_folder() / "checkpoint")
        options = StateDictOptions()
    else:
        # With cpu_offload, only rank 0 gets the state.
        state = _state_of(stopped, StateDictOptions(full_state_dict=True, cpu_offload=how == "broadcast"))
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=how == "broadcast")
    torch._dynamo.reset()  # as in a new process
    for index, part in fresh.parts.items():
        own = state[f"stage {index}"]
        set_state_dict(
            part,
            fresh.optimizers[index],
            model_state_dict=own["model"],
            optim_state_dict=own["optimizer"],
            options=options,
        )
    return fresh


def _state_of(run: OnMesh, options: StateDictOptions) -> dict[str, Any]:
    state = {}
    for index, part in run.parts.items():
        model, optimizer = get_state_dict(part, run.optimizers[index], options=options)
        state[f"stage {index}"] = {"model": model, "optimizer": optimizer}
    return state
