from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Fix, Releases

_STAGE = "torch.distributed.pipelining.stage:_PipelineStageBase"

FIX = Fix(
    id="training-after-eval",
    symptom="A pipeline cannot train if its first call was eval()",
    errors=("is expecting to send gradients to stage",),
    cause="The first call makes the receive buffers, and they require a gradient only if that call trains.",
    change="A step that trains has them require one.",
    affected=Releases("2.10", "2.11"),
    patches=(Edit(f"{_STAGE}._retrieve_recv_activations", "require_gradients_when_training", before=START),),
    # Torch 2.9 has the fault too, but its stages cannot connect over gloo, so nothing is proven there.
    landmarks=(f"{_STAGE}._get_init_p2p_neighbors_ops",),
)
