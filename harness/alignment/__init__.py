"""Alignment resampling (Verma, Phan and Trivedi, arXiv:2506.04462), and the rewards that it chooses by."""

from inkshield.alignment.best_of_n import best_of_n, gaussian_bound
from inkshield.alignment.loading import load_reward
from inkshield.alignment.resample import Resample

__all__ = ["Resample", "best_of_n", "gaussian_bound", "load_reward"]
