"""Every private name of PyTorch that hostlink uses.

Where releases differ, the choice is made by what the installed one can do, never by its version.
Each name is in PyTorch 2.4 and later unless its docstring says otherwise. Nothing here imports the
rest of hostlink, so every layer may use it.
"""
