"""Training a model that does not fit: its optimizer's state and its activations in the store."""
