"""Where each storage's bytes are, and how tensors behave while those are off the GPU.

A *resident* storage has its memory. A *parked* one has been resized to nothing or, if it is
*stable*, unmapped. A *guard* on each of its tensors refuses work. A *streamed* tensor has no
memory, and is fetched for each operation. It is *exposed* while kernels know an address for it.
A *stand-in* is a `StoredTensor`: a streamed tensor, or an alias of a parked tensor.
"""
