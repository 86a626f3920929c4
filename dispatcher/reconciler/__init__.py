"""Sweeps for what the channels missed. Every keeper has one, and any number may run alone."""

from .reconciler import Reconciler

__all__ = ["Reconciler"]
