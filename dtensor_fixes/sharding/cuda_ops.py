"""The operators that CUDA dispatches to, as several records name them. This does not import torch."""

from dtensor_fixes.patching.record import aten

ATTENTION_FORWARD = aten("""
    _scaled_dot_product_flash_attention.default _scaled_dot_product_efficient_attention.default
    _scaled_dot_product_cudnn_attention.default
""")
ATTENTION_BACKWARD = aten("""
    _scaled_dot_product_flash_attention_backward.default _scaled_dot_product_efficient_attention_backward.default
    _scaled_dot_product_cudnn_attention_backward.default
""")
ATTENTION = ATTENTION_FORWARD + ATTENTION_BACKWARD
# In inference mode this reaches DTensor whole, and chooses its kernel for the local tensors.
COMPOSITE_ATTENTION = aten("scaled_dot_product_attention.default")

VENDOR_BATCH_NORMS = aten("""
    cudnn_batch_norm.default cudnn_batch_norm_backward.default
    miopen_batch_norm.default miopen_batch_norm_backward.default
""")
