"""A worker that can say what it computed, what it compiled and which fixes its process has."""

import hashlib
import os
import sys

from vllm.v1.worker.cpu_worker import CPUWorker  # isort: skip  (it must come before the other workers' modules)

import torch
from torch._functorch._aot_autograd.autograd_cache import normalize_placeholder_names
from vllm.compilation.backends import CompilerManager
from vllm.compilation.counter import compilation_counter


def fixes_in_this_process():
    """Looks, and imports nothing: an import would switch the fixes on."""
    process = sys.modules.get("dtensor_fixes._process")
    return sorted(process.PATCHER.enabled_ids()) if process else []


def fixes_that_acted():
    effects = sys.modules.get("dtensor_fixes.patching.effects")
    return sorted({effect.id for effect in effects.effects()}) if effects else []


class RecordingWorker(CPUWorker):
    def load_model(self, *args, **kwargs):
        self.logits, self.piece_codes = [], set()
        self.record_pieces()
        super().load_model(*args, **kwargs)
        if self.load_config.load_format == "dummy":
            self.enlarge_weights()
        self.record_logits()

    def enlarge_weights(self):
        """vLLM's dummy weights are so small that a wrong layer would be lost in rounding."""
        torch.manual_seed(0)
        for weight in self.get_model().parameters():
            weight.data.normal_(mean=1 if weight.ndim == 1 else 0, std=0.15)

    def record_pieces(self):
        compile_piece = CompilerManager.compile

        def record_and_compile(manager, graph, *args, **kwargs):
            # vLLM has Inductor compile once for each code, read in this way.
            with torch._functorch.config.patch(autograd_cache_normalize_inputs=True):  # noqa: SIM117
                with normalize_placeholder_names(graph):
                    self.piece_codes.add(graph.code)
            return compile_piece(manager, graph, *args, **kwargs)

        CompilerManager.compile = record_and_compile

    def record_logits(self):
        model = self.get_model()
        compute_logits = model.compute_logits

        def compute_and_record(*args, **kwargs):
            logits = compute_logits(*args, **kwargs)
            self.logits.append(logits.clone())
            return logits

        model.compute_logits = compute_and_record

    def forget_logits(self):
        self.logits.clear()

    def report(self):
        logits = torch.cat(self.logits)
        assert logits.isfinite().all() and logits.std() > 0
        return {
            "logits": hashlib.sha256(logits.numpy().tobytes()).hexdigest(),
            "distinct_pieces": len(self.piece_codes),
            "artifacts_saved": compilation_counter.num_compiled_artifacts_saved,
            "artifacts_loaded": compilation_counter.num_compiled_artifacts_loaded,
            "engine_pid": os.getpid(),
            "engine_fixes": fixes_in_this_process(),
            "fixes_that_acted": fixes_that_acted(),
        }
