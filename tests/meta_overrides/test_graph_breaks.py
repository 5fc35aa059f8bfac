"""Without fullgraph, stock leaves the graph where it would have to guard, and eager then broadcasts one row."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated
from tests.releases import TORCH

# Each gets a batch of three matrices, and a batch of one.
BROADCASTS = {
    "mse_loss": F.mse_loss,
    "huber_loss": F.huber_loss,
    "weighted binary_cross_entropy": lambda many, one: F.binary_cross_entropy_with_logits(many, many, one),
    "attention": lambda many, one: F.scaled_dot_product_attention(many, one, one),
    "cdist": torch.cdist,
    "tensordot": lambda many, one: torch.tensordot(many, one, ([0], [0])),
    "addmv": lambda many, one: torch.addmv(one[:, 0, 0], many[:, 0], torch.ones(4)),
    "baddbmm": lambda many, one: torch.baddbmm(one, many, many),
    "matmul": torch.matmul,
    "solve_triangular": lambda many, one: torch.linalg.solve_triangular(many, one, upper=True, unitriangular=True),
    "take_along_dim": lambda many, one: torch.take_along_dim(many, one.argsort(1), 1),
    "repeat_interleave": lambda many, one: many.repeat_interleave(one[:, 0, 0].abs().long() + 1, 0),
    "masked.sum": lambda many, one: torch.masked.sum(many, 1, mask=one > 0),
    "copy_": lambda many, one: many.clone().copy_(one),
}


@isolated()
def test_one_selected_row_broadcasts_wherever_it_does_on_stock():
    x, three, one, right_on_stock = torch.randn(6, 4, 4), torch.arange(6) < 3, torch.arange(6) == 5, []
    for name, op in BROADCASTS.items():

        def program(x, three, one, op=op):
            return op(x[three], x[one])

        try:
            with dtensor_fixes.disabled():
                assert_same(compiled(program, fullgraph=False)(x, three, one), program(x, three, one))
        except RuntimeError:
            continue  # torch asserts by itself that the sizes are equal
        right_on_stock.append(name)
        assert_same(compiled(program, fullgraph=False)(x, three, one), program(x, three, one), name)
    assert len(right_on_stock) >= 6, right_on_stock


@pytest.mark.skipif(TORCH >= (2, 15), reason="torch itself picks no fused kernel for an unbacked length")
@isolated()
def test_attention_stays_fused_if_the_user_says_so():
    def attend(x, keep):
        rows = x[:, :, keep]
        return F.scaled_dot_product_attention(rows, rows, rows)

    x, keep = torch.randn(1, 2, 6, 8), torch.arange(6) < 3
    for fullgraph in (True, False):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            function = compiled(attend, fullgraph=fullgraph)
            function(x, keep)
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
                got = function(x, keep)
        assert any("flash_attention" in event.name for event in profile.events())
        assert_same(got, attend(x, keep))
