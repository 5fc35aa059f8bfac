from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import PROPAGATOR, Normalize

FIX = Fix(
    id="select-spec",
    symptom="After x[0] of a replicated or Partial tensor, later ops take x to have the shape of that row",
    silent=True,
    cause="The strategy gives the result the spec of its input, and the new shape is then written into that spec.",
    change="The strategy gets a copy of the spec.",
    affected=Releases("2.9", "2.9"),
    patches=(Normalize("with_own_spec", aten("select.int")),),
    landmarks=(f"{PROPAGATOR}._wrap_output_spec_tensor_meta",),
)
