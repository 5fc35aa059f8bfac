import itertools

import torch

from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.patching.record import DECOMPOSITIONS, KERNELS, Entry
from tests.programs import run_code


def test_no_two_independent_fixes_override_one_op():
    def ops_of(fix):
        patches = [
            patch
            for patch in fix.patches_for(torch.__version__)
            if isinstance(patch, Entry) and patch.table in (KERNELS, DECOMPOSITIONS)
        ]
        return {op for patch in patches for op in resolve_ops(patch.ops)}

    for first, second in itertools.combinations([fix for fix in CATALOG if ops_of(fix)], 2):
        are_ordered = first.id in second.requires or second.id in first.requires
        assert are_ordered or not ops_of(first) & ops_of(second), (first.id, second.id)


def test_kernels_wait_for_the_compiler_and_revert_restores_every_table():
    run_code("""
        import sys, torch
        aten = torch.ops.aten
        ops = aten.logsumexp.default, aten.tensordot.default, aten.take.default, aten.linalg_pinv.atol_rtol_tensor
        ops += (aten.scaled_dot_product_attention.default,)
        entries = lambda: [(dict(op.py_kernels), torch._decomp.decomposition_table.get(op)) for op in ops]
        stock, decomposition = entries(), torch._decomp.decomposition_table[ops[0]]

        import dtensor_fixes
        assert entries() == stock and "meta_overrides.unbacked" not in sys.modules
        import torch._dynamo
        assert all(now != before for now, before in zip(entries(), stock))

        from torch._inductor.decomposition import select_decomp_table  # copies the table with our entry in it
        assert select_decomp_table()[ops[0]] is not decomposition
        dtensor_fixes.revert()
        assert entries() == stock and select_decomp_table()[ops[0]] is decomposition
        dtensor_fixes.apply()
        assert select_decomp_table()[ops[0]] is torch._decomp.decomposition_table[ops[0]] is not decomposition
    """)
