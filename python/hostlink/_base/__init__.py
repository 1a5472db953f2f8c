"""Errors, messages, element types and the checks of plain arguments."""
