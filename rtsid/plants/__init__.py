"""Equations of motion: a user's own, and five built in."""

from rtsid.errors import InputError
from rtsid.plants.builtin import BUILT_IN, Cart, Heater, Motor, Pendulum, PoleCart
from rtsid.plants.plant import Plant
from rtsid.usercode import load_object

__all__ = ["Cart", "Heater", "Motor", "Pendulum", "Plant", "PoleCart", "find"]


def find(reference: str) -> Plant:
    """The plant that a built-in's name or `file.py:name` stands for."""
    if kind := BUILT_IN.get(reference.lower().replace("-", "")):
        return kind()
    if ".py" not in reference:
        raise InputError(f'there is no plant "{reference}". Name one of {", ".join(BUILT_IN)}, or file.py:name.')
    plant = load_object(reference)
    if not isinstance(plant, Plant):
        raise InputError(f"{reference} is a {type(plant).__name__}, not an rtsid.Plant.")
    return plant
