"""Tells an object's kind by the names of its classes, so that no framework need be imported."""


def class_names(instance: object) -> set[str]:
    """Returns the names of an object's class and of all its base classes."""
    return {base.__name__ for base in type(instance).__mro__}


def packages_and_classes(instance: object) -> set[tuple[str, str]]:
    """Returns each of `class_names` with its top-level package, such as ("torch", "Module")."""
    return {(base.__module__.partition(".")[0], base.__name__) for base in type(instance).__mro__}
