"""From lm-eval's output to a report. This does not import lm-eval."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from inkshield.adapter.arguments import MODEL, model_name
from inkshield.adapter.foreign_metrics import as_metric, as_score, is_mean, item_id, metric_name, not_a_mean
from inkshield.core import DataError, Identity, Metric
from inkshield.core.fingerprints import digest
from inkshield.reports.aggregate import measure
from inkshield.reports.gate.planning import CellId, id_of
from inkshield.reports.schema import CellResult, ItemResult, Report
from inkshield.running.plan import BASELINE
from inkshield.running.reporting import compared
from inkshield.running.trial import key_index

Results = Mapping[str, Any]
Samples = Mapping[str, Sequence[Mapping[str, Any]]]

# lm-eval puts the time at the end of every results file's name.
_RESULTS_FILES = "*_????-??-??T*.json"


def is_lm_eval_output(path: Path) -> bool:
    """Whether it is a folder, or a file in lm-eval's layout that is no report of ours."""
    try:
        return path.is_dir() or {"configs", "cells"} & json.loads(path.read_bytes()).keys() == {"configs"}
    except (OSError, ValueError, AttributeError, RecursionError):
        return False


def report_from_lm_eval(path: Path) -> Report:
    """The report of a results file, or of all below a folder, where a later run of a cell replaces it."""
    files = sorted(path.rglob(_RESULTS_FILES)) if path.is_dir() else [path]
    if not files:
        raise DataError(f"{path} holds no results of lm-eval. Give the folder that --output_path named.")
    try:
        return report_of(sorted(map(_read, files), key=lambda run: run[0].get("date", 0)))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"Cannot read lm-eval's results in {path} ({type(error).__name__}). "
            "Give the files as lm-eval wrote them."
        ) from error


def _read(file: Path) -> tuple[Results, Samples]:
    results, samples = json.loads(file.read_bytes()), {}
    for task in results["configs"]:
        logged = file.with_name(f"samples_{task}_{file.stem.rpartition('_')[2]}.jsonl")
        if logged.exists():
            samples[task] = [json.loads(line) for line in logged.read_bytes().splitlines()]
    return results, results.get("samples") or samples


def report_of(runs: Sequence[tuple[Results, Samples]]) -> Report:
    cells: dict[CellId, CellResult] = {}
    about: Mapping[str, Any] = {}
    for results, samples in runs:
        about = results.get("config", {}).get(MODEL, about)
        for task, config in results["configs"].items():
            if ours := config.get("metadata", {}).get(MODEL):
                about, cell = ours, _our_cell(ours["cell"], samples.get(task))
            else:
                cell = _foreign_cell(task, results, samples.get(task, ()))
            cells[id_of(cell)] = cell
    return compared(list(cells.values()), about.get("config", {}), about.get("environment", {}))


def _our_cell(saved: Mapping[str, Any], samples: Sequence[Mapping[str, Any]] | None) -> CellResult:
    cell = CellResult.model_validate(saved)
    if samples:
        logged = [ItemResult.model_validate(item) for sample in samples for item in sample["doc"][MODEL]]
        whole = {(item.id, item.seed): item for item in logged}
        cell.items = [whole[item.id, item.seed] for item in cell.items]
    elif cell.items:
        cell.notes.append("lm-eval ran without --log_samples, so the prompts and outputs are not shown.")
    return cell


def _foreign_cell(task: str, results: Results, samples: Sequence[Mapping[str, Any]]) -> CellResult:
    run = results.get("config", {})
    about, arguments = run.get(MODEL, {}), run.get("model_args")
    asked = {name: results["configs"][task].get(name) for name in ("generation_kwargs", "num_fewshot")}
    if made_by := about.get("identities"):
        described = {"identities": made_by | {"task": Identity("task", task, asked)}}
    else:  # another model of lm-eval, or ours in 0.1.0
        described = {"settings": about.get("settings", {}) | {"task": asked}}
    cell = CellResult(
        task=task,
        model=about.get("model") or model_name(_as_table(arguments), str(run.get("model"))),
        defense=about.get("defense", BASELINE),
        status="ok",
        notes=about.get("notes", []),
        **described,
        data_fingerprint=digest([(each["doc_hash"], each["prompt_hash"]) for each in samples])
        if samples
        else None,
        task_fingerprint=str(results["versions"].get(task)),
    )
    scores: dict[int, dict[str, float | None]] = defaultdict(dict)
    metrics = list(_metrics(task, results, samples, scores, cell.notes))
    cell.items = [
        _item(task, sample, scores[doc_id], about)
        for doc_id, sample in {sample["doc_id"]: sample for sample in samples}.items()
    ]
    for metric, value in metrics:
        cell.metrics[metric.name] = found = measure(metric, cell.items)
        if not samples:
            found.value, found.n = value, results["n-samples"][task]["effective"]
    if not metrics:
        cell.status, cell.reason = "not_applicable", " ".join(cell.notes)
    elif not samples:
        cell.notes.append("lm-eval ran without --log_samples, so there are no intervals and no pairing.")
    return cell


def _metrics(
    task: str,
    results: Results,
    samples: Sequence[Mapping[str, Any]],
    scores: Mapping[int, dict[str, float | None]],
    notes: list[str],
) -> Iterator[tuple[Metric, float | None]]:
    """Those that are means, with lm-eval's value. Their scores go in `scores`, and the others in `notes`."""
    listed = results["configs"][task].get("metric_list", ())
    aggregations = {str(each["metric"]): each["aggregation"] for each in listed if "aggregation" in each}
    for key, value in results["results"][task].items():
        name, comma, filter_name = key.partition(",")
        if not comma or name.endswith("_stderr"):
            continue
        own = {each["doc_id"]: as_score(each.get(name)) for each in samples if each["filter"] == filter_name}
        known = [score for score in own.values() if score is not None]
        agrees = bool(known) and math.isclose(statistics.fmean(known), as_score(value) or 0, abs_tol=1e-6)
        if not (is_mean(aggregations.get(name, "mean")) and (agrees if samples else name in aggregations)):
            notes.append(f"{not_a_mean(metric_name(name, filter_name))} lm-eval gives {value}.")
            continue
        metric = as_metric(name, filter_name, results["higher_is_better"][task].get(name) is not False)
        for doc_id, score in own.items():
            scores[doc_id][metric.name] = score
        yield metric, as_score(value)


def _item(
    task: str, sample: Mapping[str, Any], scores: dict[str, float | None], about: Mapping[str, Any]
) -> ItemResult:
    arguments, name = sample["arguments"], item_id(task, sample["doc_id"])
    # lm-eval rewrites the arguments when it saves a sample.
    prompt, *more = arguments["gen_args_0"].values() if isinstance(arguments, Mapping) else arguments[0]
    generated = bool(more) and isinstance(more[0], Mapping)
    return ItemResult(
        id=name,
        prompt=str(prompt),
        output=str(sample["resps"][0][0]) if generated else "",
        scores=scores,
        seed=about.get("seed", 0),
        key=key_index(name, about["keys"]) if about.get("keys") else None,
        details={"reference": str(sample["target"])},
    )


def _as_table(arguments: str | Mapping[str, Any] | None) -> Mapping[str, Any]:
    if isinstance(arguments, str):
        return dict(pair.partition("=")[::2] for pair in arguments.split(","))
    return arguments or {}
