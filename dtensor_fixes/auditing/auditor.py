"""Picks the calls that are new, and takes each from the inputs' snapshot to an outcome."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import _disable_current_modes

from dtensor_fixes.auditing.calls import Call, describe_alike_on_all_ranks, describe_quickly, tensors_in
from dtensor_fixes.auditing.copied_views import CopiedViews, Origin
from dtensor_fixes.auditing.excuses import Excuses
from dtensor_fixes.auditing.optimizers import parameter_being_updated
from dtensor_fixes.auditing.pieces import Piece, Whole, bytes_gathered, gather, take_piece
from dtensor_fixes.auditing.reference import as_tensor, is_uninitialized, outputs_of
from dtensor_fixes.auditing.rendezvous import Rendezvous
from dtensor_fixes.auditing.result import CannotCheck, Finding, NotChecked, Outcome
from dtensor_fixes.auditing.script import make_script
from dtensor_fixes.auditing.verdict import Fault, fault_in_base, fault_in_claims, fault_in_outputs
from dtensor_fixes.patching.locations import user_location
from dtensor_fixes.sharding.claimed_layout import label_of, layout_of

_MOST_QUICK_SIGNATURES = 100_000


class Check(NamedTuple):
    """A new call, up to the moment at which it runs."""

    call: Call
    mesh: DeviceMesh
    signature: str
    inputs: list[Piece]
    # For each input, whether a fault in it is known or means nothing.
    excused: list[bool]
    # Of the first tensor that it writes to, if that is a copied view.
    origin: Origin | None


class Auditor:
    def __init__(self, max_bytes: int, timeout: float, report: Callable[[Outcome], None]) -> None:
        self.report = report
        self._max_bytes = max_bytes
        self._rendezvous = Rendezvous(timeout)
        # The first tells cheaply that a call is not new. Only the second is the same on all ranks.
        self._quick_signatures: set[tuple[Any, ...]] = set()
        self._signatures: set[tuple[DeviceMesh, str]] = set()
        self._copied_views = CopiedViews()
        self._excuses = Excuses()

    def run(self, call: Call, execute: Callable[[], Any]) -> Any:
        """Returns `execute()`, which should come to the same as `call`."""
        checks = self._begin_all(call) if self._may_be_new(call) else {}
        # Ranks may rightly differ in random or uninitialized values, and so in all that is computed from them.
        is_unspecified = torch.Tag.nondeterministic_seeded in call.op.tags or is_uninitialized(call.op)
        passes_excuse_on = is_unspecified or self._excuses.cover_any(call.tensors())
        result = execute()
        if call.op.is_view:
            self._copied_views.follow(call, result)
        if passes_excuse_on:
            self._excuses.grant(tensors_in(outputs_of(call, result)))
        if checks:
            elements = call.elements(result)
            for position, check in checks.items():
                _, result_of_element = elements[position]
                with self._checking(call):
                    self.report(self._finish(check, result_of_element))
        return result

    def _may_be_new(self, call: Call) -> bool:
        signature = call.signature(describe_quickly)
        if signature in self._quick_signatures:
            # A write through a copied view also depends on the view's base, which this signature leaves out.
            return any(map(self._copied_views.origin_of, call.written()))
        if len(self._quick_signatures) >= _MOST_QUICK_SIGNATURES:
            self._quick_signatures.clear()
        self._quick_signatures.add(signature)
        return True

    def _origin_of_written(self, call: Call) -> Origin | None:
        written = call.written()
        if not written:
            return None
        return self._copied_views.origin_of(written[0])

    @contextlib.contextmanager
    def _checking(self, call: Call) -> Iterator[None]:
        """The user's modes, such as those that count collectives or save activations, see nothing of the check."""
        try:
            with (
                _disable_current_modes(),
                torch._C.DisableTorchFunction(),
                torch._C._DisableAutocast(),
                torch.no_grad(),
            ):
                yield
        except CannotCheck as reason:
            self.report(NotChecked(call.name, user_location(), str(reason)))

    def _begin_all(self, call: Call) -> dict[int, Check]:
        """By position: a foreach op is checked as one call for each element of its lists."""
        checks = {}
        for position, (element, _) in enumerate(call.elements(None)):
            with self._checking(call):
                if check := self._begin(element):
                    checks[position] = check
        return checks

    def _begin(self, call: Call) -> Check | None:
        tensors = call.tensors()
        if not any(isinstance(tensor, DTensor) for tensor in tensors):
            return None  # an element of a foreach op
        mesh = call.mesh()
        origin = self._origin_of_written(call)
        signature = _signature_on_all_ranks(call, origin)
        if (mesh, signature) in self._signatures or mesh.get_coordinate() is None:
            return None
        self._signatures.add((mesh, signature))
        self._refuse_above_limit(tensors, mesh)
        inputs = [take_piece(tensor, mesh) for tensor in tensors]
        excused = [self._excuses.cover(tensor) for tensor in tensors]
        return Check(call, mesh, signature, inputs, excused, origin)

    def _refuse_above_limit(self, tensors: Sequence[torch.Tensor], mesh: DeviceMesh) -> None:
        if bytes_gathered([layout_of(tensor, mesh) for tensor in tensors]) > self._max_bytes:
            raise CannotCheck(f"it would gather more than the limit of {self._max_bytes:,} bytes")

    def _finish(self, check: Check, result: Any) -> Finding | None:
        call = check.call
        # None for an output that is no tensor and cannot be made one.
        outputs = [as_tensor(output) for output in outputs_of(call, result)]
        output_tensors = tensors_in(outputs)
        bases = [check.origin.base] if check.origin else []

        # One collective gathers the inputs as they were, the outputs and the base of a written view, in this order.
        wholes = iter(self._gather(check, [*output_tensors, *bases]))
        inputs = [next(wholes) for _ in check.inputs]
        results = [None if output is None else next(wholes) for output in outputs]
        base = next(wholes, None)

        fault = self._judge(check, inputs, output_tensors, results)
        if fault is None and check.origin and base and results[0]:
            fault = fault_in_base(base, check.origin.views, results[0])
        if fault is None:
            return None
        before = ", ".join(whole.layout.label for whole in inputs)
        after = ", ".join(label_of(output) for output in output_tensors)
        script = make_script(call, inputs, check.origin, fault)
        parameter = parameter_being_updated(call.tensors())
        detail = fault.detail if parameter is None else f"in the update of {parameter}, {fault.detail}"
        placements = f"{before} -> {after}"
        return Finding(call.name, user_location(), fault.kind, placements, fault.error, detail, script, parameter)

    def _gather(self, check: Check, tensors_after: list[torch.Tensor]) -> list[Whole]:
        """The inputs' snapshots and then `tensors_after`, once every rank has come with the same."""
        mesh = check.mesh
        if any(isinstance(tensor, DTensor) and tensor.device_mesh != mesh for tensor in tensors_after):
            raise CannotCheck("its results are on another mesh than its inputs")
        self._refuse_above_limit([*check.call.tensors(), *tensors_after], mesh)
        pieces = check.inputs + [take_piece(tensor, mesh) for tensor in tensors_after]
        # The layouts fix the size of the collective, so ranks that differ in them must not meet.
        layouts = [(piece.layout.shape, piece.layout.dtype, piece.layout.label, piece.layout.cuts) for piece in pieces]
        if not self._rendezvous.all_ranks_came(mesh, f"{check.signature} {layouts}"):
            raise CannotCheck("not every rank of its mesh ran it, with these shapes, before the timeout")
        return gather(pieces, mesh)

    def _judge(
        self, check: Check, inputs: list[Whole], outputs: list[torch.Tensor], results: list[Whole | None]
    ) -> Fault | None:
        """Names a fault once, at the first op that shows it. What is computed from it afterwards is excused.

        A tensor's claims are what its spec says: the shape of each shard, and which ranks hold the same.
        """
        call = check.call
        input_faults: dict[int, Fault] = {}
        faulty_inputs = []
        for position, (tensor, whole) in enumerate(zip(call.tensors(), inputs)):
            if input_fault := fault_in_claims(whole, f"input {position}"):
                input_faults[position] = input_fault
                faulty_inputs.append(tensor)
            else:
                self._excuses.withdraw([tensor])

        has_values = all(whole.value is not None for whole in inputs)
        output_fault = fault_in_outputs(call, inputs, results) if has_values else None
        faulty_outputs = []
        for output, whole in zip(outputs, filter(None, results)):
            if whole.misfit or whole.disagreement:
                faulty_outputs.append(output)
            else:
                self._excuses.withdraw([output])

        # A right result clears a faulty input too: an op such as fill_ does not read it.
        is_right = has_values and output_fault is None
        if is_right or not input_faults:
            self._excuses.grant(faulty_outputs)
            return output_fault

        if call.op.is_view and has_values:
            # It may be on its way to being initialized. If not, the first op to compute with it is named.
            raise CannotCheck("its input differs between ranks that claim to hold the same")
        self._excuses.grant([*outputs, *faulty_inputs])
        for position, input_fault in input_faults.items():
            if not check.excused[position]:
                return input_fault._replace(in_input=position)
        raise CannotCheck("its input differs between ranks, being random, uninitialized or the result of a finding")


def _signature_on_all_ranks(call: Call, origin: Origin | None) -> str:
    """A write through a copied view is a new call for each layout of the base and each chain of views."""
    through = None
    if origin is not None:
        views = [(str(view.op), *view[1:]) for view in origin.views]
        through = describe_alike_on_all_ranks(origin.base), views
    return repr([call.signature(describe_alike_on_all_ranks), through])
