"""Two ordinary lines that stock DTensor gets silently wrong. docs/check-your-job.md shows what is reported for them.

torchrun --nproc-per-node 2 -m dtensor_fixes run --audit audit.json examples/audited_job.py
"""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
torch.manual_seed(0)

table = distribute_tensor(torch.rand(8, 4), mesh, [Shard(0)])
table[0].zero_()  # the padding row
counts = table.sum(0).long()

dist.destroy_process_group()
