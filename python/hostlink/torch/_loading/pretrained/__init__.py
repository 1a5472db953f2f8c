"""Starts a model of Transformers or diffusers. The library's own `from_pretrained` does the work,
and for the length of that call hostlink reads the weights for it.
"""
