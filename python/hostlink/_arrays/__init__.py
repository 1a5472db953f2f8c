"""One array of any framework: how it is described, made and ordered."""
