"""What the reader and the writer may assume of a caller's planner."""


def keeps_methods(planner: object, default: type, *names: str) -> bool:
    """Whether it has those methods as PyTorch's default planner does, with no override."""
    return all(
        getattr(getattr(planner, name, None), "__func__", None) is getattr(default, name)
        for name in names
    )
