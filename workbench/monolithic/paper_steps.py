"""Depth Embedding and MLE-EM for one beam, as Pedemonte, Pierce and Van Leemput (2017) give them."""

from typing import NamedTuple

import numpy as np

NEIGHBOURS = 12  # the middle of the plateau in the paper's Fig. 7
DEPTH_BINS = 16
_MOST_ROUNDS = 200
_CONVERGED = 1e-3  # gain in log-likelihood per event


class Mixture(NamedTuple):
    """One beam's finite mixture."""

    means: np.ndarray  #: (bin, detector) expected counts
    trace: np.ndarray  #: log-likelihood per event (Eq. 11) before each round and after the last


def locally_linear(signals: np.ndarray, neighbours: int, dimensions: int) -> np.ndarray:
    """(event, dimension) coordinates of Locally Linear Embedding (Eq. 13 and 14)."""
    from sklearn.manifold import locally_linear_embedding

    options = {"n_neighbors": neighbours, "n_components": dimensions, "random_state": 0}
    try:
        return locally_linear_embedding(signals.astype(float), **options)[0]
    except (ValueError, RuntimeError):  # ARPACK met a singular factor; the dense solver has none
        return locally_linear_embedding(signals.astype(float), eigen_solver="dense", **options)[0]


def dense_end_first(coordinate: np.ndarray, neighbours: int) -> np.ndarray:
    """The paper's direction: the end at which events lie closer together is the entrance."""
    ordered = np.sort(coordinate)
    return -coordinate if np.ptp(ordered[-neighbours:]) < np.ptp(ordered[:neighbours]) else coordinate


def depth_bins(coordinate: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Each event's depth bin, such that the bins fill as `prior` says (Eq. 15)."""
    ends = np.ceil(np.cumsum(prior)[:-1] * len(coordinate) - 1e-9)
    return np.searchsorted(ends, np.argsort(np.argsort(coordinate)), "right")


def bin_means(counts: np.ndarray, bins: np.ndarray, size: int) -> np.ndarray:
    """(bin, detector) mean counts. An empty bin takes its values from the bins beside it."""
    member = bins == np.arange(size)[:, None]
    filled = np.flatnonzero(member.any(axis=1))
    means = member[filled] @ counts / member[filled].sum(axis=1, keepdims=True)
    return np.stack([np.interp(np.arange(size), filled, hat) for hat in np.eye(len(filled))], 1) @ means


def expectation_maximisation(counts: np.ndarray, means: np.ndarray, prior: np.ndarray) -> Mixture:
    """Eq. 12 until the likelihood stops rising."""
    from scipy.special import gammaln

    counts = np.maximum(counts, 0).astype(float)
    constant = gammaln(counts + 1).sum() / len(counts)
    trace: list[float] = []
    while True:
        means = np.maximum(means, 1e-6)
        joint = counts @ np.log(means).T + (np.log(prior) - means.sum(axis=1))
        top = joint.max(axis=1, keepdims=True)
        weights = np.exp(joint - top)
        evidence = weights.sum(axis=1, keepdims=True)
        trace.append(float(np.mean(np.log(evidence) + top) - constant))
        if len(trace) > _MOST_ROUNDS or (len(trace) > 1 and trace[-1] - trace[-2] < _CONVERGED):
            return Mixture(means, np.array(trace))
        weights /= evidence
        mass = weights.sum(axis=0)[:, None]
        means = np.where(mass > 1e-9, weights.T @ counts / np.maximum(mass, 1e-9), means)
