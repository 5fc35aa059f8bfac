import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.patching.effects import note_effect


def spec_of_gathered(original: DTensorSpec, unsharded_param: torch.Tensor) -> DTensorSpec:
    return _spec_in_dtype(original, unsharded_param.dtype)


def _spec_in_dtype(spec: DTensorSpec, dtype: torch.dtype) -> DTensorSpec:
    if spec.tensor_meta is None or spec.tensor_meta.dtype == dtype:
        return spec
    note_effect("unsharded-spec-dtype", "forward", "the spec of an unsharded parameter names param_dtype")
    return spec.shallow_copy_with_tensor_meta(spec.tensor_meta._replace(dtype=dtype))
