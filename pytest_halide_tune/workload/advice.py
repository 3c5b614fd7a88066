"""Spells the options that a message suggests."""


def option_for(option: str, generator: str, argument: str, value: object) -> str:
    """An argument's name alone would also set that argument of every other generator."""
    return f'--halide-{option}="{generator}.{argument}={value}"'
