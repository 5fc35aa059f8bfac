import multiprocessing

import torch
import torch.nn.functional as F

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated(cpu_only="the fault is in the CPU's kernel, and is tried in a fork")
def reproduce() -> None:
    def program(x: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        sequences = x[keep]
        return F.scaled_dot_product_attention(sequences, sequences, sequences)

    call, x = compiled(program), torch.rand(5, 3, 4)
    some, none = torch.arange(5) < 3, torch.arange(5) < 0
    assert_same(call(x, some), program(x, some))
    # A division by zero in the kernel would end this process.
    trial = multiprocessing.get_context("fork").Process(target=call, args=(x, none))
    trial.start()
    trial.join()
    assert trial.exitcode == 0, "attention over an empty batch ended its process"
    assert_same(call(x, none), program(x, none))
