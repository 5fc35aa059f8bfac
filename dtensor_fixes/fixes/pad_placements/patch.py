import functools
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.fixes._plan_review import Propagate, specs_in, with_input_specs


def pad_over_whole_mesh(propagate: Propagate) -> Propagate:
    @functools.wraps(propagate)
    def propagate_for_every_mesh_dim(self: Any, op_schema: OpSchema) -> OutputSharding:
        sharding = propagate(self, op_schema)
        if op_schema.op is not torch.ops.aten.constant_pad_nd.default:
            return sharding
        given, result = specs_in(op_schema.args_schema)[0], sharding.output_spec
        if len(result.placements) == given.mesh.ndim:
            return sharding
        replicated = (Replicate(),) * given.mesh.ndim
        return OutputSharding(
            DTensorSpec(given.mesh, replicated, result.tensor_meta),
            with_input_specs(op_schema, [DTensorSpec(given.mesh, replicated, given.tensor_meta)]),
            needs_redistribute=given.placements != replicated,
        )

    return propagate_for_every_mesh_dim
