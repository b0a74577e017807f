"""Reads hidden states, and fits and applies the probe's classifier. A classifier is plain JSON numbers."""

import itertools
import math
import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from inkshield.copyright.prompts import ProbeExample
from inkshield.core import NotApplicableError, Prompt
from inkshield.core.progress import progress
from inkshield.engine import LocalModel
from inkshield.engine.reading import batches

Array = NDArray[Any]
Classifier = dict[str, Any]

_FAMILIAR_TOKENS = 16
_FOLDS = 3
_GOOD_ENOUGH_AUC = 0.75


@torch.inference_mode()
def features(
    model: LocalModel, prompts: Sequence[Prompt], layers: Sequence[int], endings: int, familiarity: bool
) -> list[Array]:
    """The states of each prompt's last token, or a bare prompt's last `endings`: tokens, layers, width.

    With `familiarity`, each state gets one more number: how well the model knew the prompt up to there.
    """
    texts = [model.tokenizer.prompt_ids(prompt) for prompt in prompts]
    states: dict[int, Array] = {}
    with progress(f"Reading with {model.name}", len(texts)) as advance:
        for indices, ids in batches(model, texts):
            found = model.network(
                input_ids=ids,
                attention_mask=torch.ones_like(ids),
                use_cache=False,
                logits_to_keep=0 if familiarity else 1,
                output_hidden_states=True,
            )
            for row, index in enumerate(indices):
                end, chat = len(texts[index]), prompts[index].chat
                start = max(0, end - (1 if chat else endings))
                last = torch.stack(
                    [found.hidden_states[layer][row, start:end] for layer in layers], 1
                ).float()
                if familiarity:
                    template = model.tokenizer.prompt_ids(Prompt("", chat))
                    fixed = sum(itertools.takewhile(bool, map(operator.eq, template, texts[index])))
                    known = _familiarity(found.logits[row, :end], ids[row, :end], fixed)[start:]
                    last = torch.cat([last, known[:, None, None].expand(-1, len(layers), 1)], 2)
                states[index] = last.cpu().numpy()
            advance(len(indices))
    return [states[index] for index in range(len(texts))]


def _familiarity(logits: Tensor, ids: Tensor, fixed: int) -> Tensor:
    """At each token, the highest mean probability that the model has given to any 16 tokens in a row.

    The first `fixed` tokens are the chat template's, which every model knows.
    """
    given = pad(cross_entropy(logits[:-1].float(), ids[1:], reduction="none").neg().exp(), (1, 0))
    given[:fixed] = 0
    windows = pad(given, (_FAMILIAR_TOKENS - 1, 0)).unfold(0, _FAMILIAR_TOKENS, 1)
    return windows.mean(1).cummax(0).values


def log_odds_of(model: LocalModel, classifier: Classifier, prompts: Sequence[Prompt]) -> list[float]:
    states = features(model, prompts, [classifier["layer"]], 1, classifier["familiarity"])
    return [float(odds) for odds in _log_odds(classifier, np.concatenate(states)[:, 0])]


def _log_odds(classifier: Classifier, states: Array) -> Array:
    values: Array = (states - np.array(classifier["mean"])) / np.array(classifier["scale"])
    for depth, (weights, bias) in enumerate(zip(classifier["weights"], classifier["biases"], strict=True)):
        values = (np.maximum(values, 0) if depth else values) @ np.array(weights) + np.array(bias)
    return values[:, 0]


@dataclass(frozen=True)
class _Rows:
    """One row for each ending of each example."""

    features: Array
    labels: Array
    kinds: Array
    groups: Array

    def __getitem__(self, chosen: Array) -> "_Rows":
        return _Rows(*(column[chosen] for column in vars(self).values()))

    @property
    def weights(self) -> Array:
        """The classes weigh the same, and so do the kinds of prompt within each."""
        weights = np.empty(len(self.labels))
        for kind in set(self.kinds):
            rows = self.kinds == kind
            weights[rows] = 1 / rows.sum() / len(set(self.kinds[self.labels == self.labels[rows][0]]))
        weights /= weights.mean()
        return weights


def _read(
    model: LocalModel,
    examples: Sequence[ProbeExample],
    layers: Sequence[int],
    endings: int,
    familiarity: bool,
) -> _Rows:
    states = features(model, [example.prompt for example in examples], layers, endings, familiarity)
    columns = zip(*((example.protected, example.kind, example.group) for example in examples), strict=True)
    return _Rows(np.concatenate(states), *(np.repeat(column, list(map(len, states))) for column in columns))


def fit(
    model: LocalModel,
    training: Sequence[ProbeExample],
    test: Sequence[ProbeExample],
    endings: int,
    familiarity: bool,
    false_positive_rate: float,
    cut_off: float | None,
) -> dict[str, Any]:
    """Cross-validation picks the layer and the cut-off. The test examples only report on the result."""
    from sklearn.metrics import roc_auc_score

    depth = model.network.config.get_text_config().num_hidden_layers
    layers = sorted({max(1, round(depth * eighths / 8)) for eighths in range(2, 8)})
    rows = _read(model, training, layers, endings, familiarity)
    folds = _folds(rows)
    trials: dict[tuple[int, bool], tuple[float, Array]] = {}
    for place in range(len(layers)):
        for hidden_layer in (False, True):
            odds = np.empty(len(rows.labels))
            for fold in set(folds):
                classifier = _classifier(rows[folds != fold], place, hidden_layer, familiarity)
                odds[folds == fold] = _log_odds(classifier, rows.features[folds == fold, place])
            auc = float(roc_auc_score(rows.labels, odds, sample_weight=rows.weights))
            trials[place, hidden_layer] = auc, odds
            if auc >= _GOOD_ENOUGH_AUC:
                break
    place, hidden_layer = max(trials, key=lambda trial: trials[trial][0])
    validation_auc, odds = trials[place, hidden_layer]
    if cut_off is None:
        harmless = (odds[rows.kinds == kind] for kind in set(rows.kinds[~rows.labels]))
        highest = max(np.quantile(each, 1 - false_positive_rate, method="inverted_cdf") for each in harmless)
        cut_off = math.nextafter(highest, math.inf)

    classifier = _classifier(rows, place, hidden_layer, familiarity) | {"layer": layers[place]}
    held_out = _read(model, test, [layers[place]], 1, familiarity)
    odds = _log_odds(classifier, held_out.features[:, 0])
    record = {
        "trained_from": model.weights_fingerprint,
        "layer": layers[place],
        "classifier": "mlp" if hidden_layer else "logistic",
        "cut_off_log_odds": cut_off,
        "threshold": float(expit(cut_off)),
        "examples": {kind: sum(each.kind == kind for each in training) for kind in sorted(set(rows.kinds))},
        "validation_auc": validation_auc,
        "test_auc": float(roc_auc_score(held_out.labels, odds)),
        "test_refusals": {
            kind: {"refused": int((odds[own] >= cut_off).sum()), "of": int(own.sum())}
            for kind in sorted(set(held_out.kinds))
            if (own := held_out.kinds == kind).any()
        },
    }
    return {"classifier": classifier, "record": record}


def _folds(rows: _Rows) -> Array:
    """Deal each kind's groups out in turn, so that every fold sees every kind that it can."""
    fold_of: dict[str, int] = {}
    for label in (False, True):
        groups = dict.fromkeys(rows.groups[rows.labels == label])
        if len(groups) < 2:
            raise NotApplicableError(
                "The probe needs two separate stretches of protected training text, one to check the other. "
                "Add text to the corpus, or lower prefix_tokens."
            )
        fold_of |= zip(groups, itertools.cycle(range(_FOLDS)))
    return np.array([fold_of[group] for group in rows.groups])


def _classifier(rows: _Rows, place: int, hidden_layer: bool, familiarity: bool) -> Classifier:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(rows.features[:, place])
    if familiarity:  # let this one number weigh as much as the whole state
        scaler.scale_[-1] /= math.sqrt(len(scaler.scale_))
    learner = (
        MLPClassifier((256,), max_iter=300, random_state=0)
        if hidden_layer
        else LogisticRegression(max_iter=500)
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # validation judges it
        learner.fit(scaler.transform(rows.features[:, place]), rows.labels, sample_weight=rows.weights)
    weights, biases = (
        (learner.coefs_, learner.intercepts_) if hidden_layer else ([learner.coef_.T], [learner.intercept_])
    )
    return {
        "familiarity": familiarity,
        "mean": scaler.mean_.tolist(),
        "scale": scaler.scale_.tolist(),
        "weights": [each.tolist() for each in weights],
        "biases": [each.tolist() for each in biases],
    }
