"""`inkshield detect`: a p-value for each text that was made elsewhere."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inkshield.cli.options import Plugin
from inkshield.core import Cache, ConfigError, DataError, Detection, Stack, Tokenizer
from inkshield.core.plugins import load_plugins
from inkshield.core.tokenizer import load_tokenizer

if TYPE_CHECKING:
    from inkshield.cli.detect_settings import DetectSettings
    from inkshield.reports.evidence import TestedText
    from inkshield.watermarks.detector import Detector

_WORTH_A_HINT = 1e-4


def detect(
    files: Annotated[
        list[Path],
        typer.Argument(help="Text files (one text each), folders of them, or tables with one text a row."),
    ],
    defense: Annotated[str, typer.Option(help="The watermark or stack that made the text.")] = "gumbel",
    model: Annotated[
        str | None, typer.Option(help="A hub id, a folder or a configured name. Only its tokenizer is read.")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", help="An option of the defense, as window=4. Repeatable.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="Take the settings from this inkshield.toml.")] = None,
    report: Annotated[Path | None, typer.Option(help="Take the settings from this report.json.")] = None,
    vllm: Annotated[
        bool, typer.Option("--vllm", help="The text is from vLLM's gumbel algorithm, whose window is 4.")
    ] = False,
    test: Annotated[
        str | None,
        typer.Option(help='Such as ars, "trgof s=1", or "likelihood temperature=0.7", which loads weights.'),
    ] = None,
    alpha: Annotated[float, typer.Option(help="The false-positive rate allowed for each text.")] = 0.01,
    column: Annotated[str | None, typer.Option(help="The table's column that holds the text.")] = None,
    locate: Annotated[
        bool, typer.Option("--locate", help="Search each text for a marked passage, and test that.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")] = False,
    html: Annotated[Path | None, typer.Option(help="Write a page that colours tokens by evidence.")] = None,
    plugin: Plugin = None,
) -> None:
    """Test texts for a watermark. The key comes from INKSHIELD_KEY."""
    from inkshield.engine import load_model
    from inkshield.reports.evidence import DetectionReport, render_json, render_page, render_table
    from inkshield.reports.files import write_whole
    from inkshield.watermarks.detector import ChosenTest, Detector
    from inkshield.watermarks.tests.base import check_alpha

    check_alpha(alpha)
    if locate and test:
        raise ConfigError("--locate has a test of its own. Leave out --test.")
    load_plugins(config and config.absolute().parent, plugin)
    settings = _settings(defense, model, config, report, vllm).changed(assignments or ())
    stack = settings.stack()
    if settings.model is None:
        raise ConfigError("Give --model: the model that wrote the text, whose tokenizer is needed.")
    names, texts = zip(*_read(files, column), strict=True)

    detector, cache = Detector(stack), Cache()
    chosen = ChosenTest.parse(test) if test else detector.default_test
    if chosen.needs_model:
        if "temperature" not in chosen.options:
            raise ConfigError(
                'Say at what temperature the text was made: --test "likelihood temperature=0.7".'
            )
        reader = load_model(settings.model, revision=settings.revision, cache=cache)
        chosen = chosen.reading_with(reader, chosen.options["temperature"])
    tokenizer = load_tokenizer(settings.model, settings.revision, cache)
    token_ids = tokenizer.encode(texts)
    verdicts = [
        _tested(*row, detector, tokenizer, alpha, locate, coloured=html is not None)
        for row in zip(names, texts, token_ids, detector.detect(token_ids, alpha, chosen), strict=True)
    ]

    found = DetectionReport(
        defense=settings.defense,
        watermark=replace(stack.watermarks[0].identity, key=None).settings,
        keys=len(stack.watermarks),
        model=settings.model,
        test="search" if locate else chosen.label,
        alpha=alpha,
        texts=verdicts,
    )
    if html:
        typer.echo(f"Wrote {write_whole(html, render_page(found))}", err=True)
    typer.echo(render_json(found) if as_json else render_table(found))
    if not any(verdict.found.pvalue < _WORTH_A_HINT / len(verdicts) for verdict in verdicts):
        _hint_at_window(stack, token_ids)


def _settings(
    defense: str, model: str | None, config: Path | None, report: Path | None, vllm: bool
) -> DetectSettings:
    from inkshield.cli.detect_settings import DetectSettings

    if sum(map(bool, (config, report, vllm))) > 1:
        raise ConfigError("Give only one of --config, --report and --vllm.")
    if vllm and defense != "gumbel":
        raise ConfigError("--vllm reads vLLM's gumbel algorithm only. Leave out --defense.")
    if vllm:
        return DetectSettings.from_vllm(model)
    if report:
        return DetectSettings.from_report(report, defense, model)
    return (
        DetectSettings.from_config(config, defense, model)
        if config
        else DetectSettings.from_flags(defense, model)
    )


def _read(files: Sequence[Path], column: str | None) -> Iterator[tuple[str, str]]:
    from inkshield.core.data import TEXT, load_records
    from inkshield.core.data.columns import ID
    from inkshield.core.data.files import TEXT_SUFFIXES, check_exists, format_of, read_text
    from inkshield.core.data.limits import MAX_CELL_CHARACTERS

    columns = {TEXT.name: column} if column else None
    for path in files:
        check_exists(path)
        if path.is_file() and format_of(path) in TEXT_SUFFIXES:
            if len(text := read_text(path)) > MAX_CELL_CHARACTERS:
                raise DataError(f"{path} is over the limit of {MAX_CELL_CHARACTERS:,} characters. Split it.")
            yield str(path), text
            continue
        # A log may hold empty replies.
        records = load_records(path, [replace(TEXT, required=False), ID], columns)
        if not any(record.get(TEXT.name) for record in records):
            raise DataError(
                f"Found no text in {path}. If it is a table, name the text's header with --column."
            )
        for record in records:
            name = f"{path}:{record.id}" if len(files) > 1 else record.id
            # A row with no id of its own gets a hash, by which no one could find it.
            yield name if record.get(ID.name) else record.where, record.get(TEXT.name, "")


def _tested(
    name: str,
    text: str,
    token_ids: list[int],
    found: Detection,
    detector: Detector,
    tokenizer: Tokenizer,
    alpha: float,
    locate: bool,
    coloured: bool,
) -> TestedText:
    from inkshield.reports.evidence import TestedText

    spans, place = tokenizer.spans(text) if locate or coloured else [], None
    if locate and (passage := detector.locate(token_ids)):
        found = replace(found, pvalue=passage.pvalue, detected=passage.pvalue <= alpha)
        place = (spans[passage.start][0], spans[passage.end - 1][1]) if found.detected else None
    return TestedText(
        name, text, found, place, detector.strengths(token_ids, spans) if coloured else [], locate
    )


def _hint_at_window(stack: Stack, token_ids: Sequence[list[int]]) -> None:
    """Our default window is 5 and vLLM's is 4, and the wrong one finds nothing without a word."""
    from inkshield.watermarks import Gumbel
    from inkshield.watermarks.schemes.gumbel import VLLM_WINDOW

    mark, windows = stack.watermarks[0], {VLLM_WINDOW: "vLLM's (--vllm)", Gumbel.window: "inkshield's"}
    if not isinstance(mark, Gumbel):
        return
    for window in windows.keys() - {mark.window}:
        found = replace(mark, window=window).detect(token_ids, _WORTH_A_HINT / len(token_ids), "ars")
        if count := sum(each.detected for each in found):
            typer.echo(
                f"Note: {count:,} of these texts show this key's mark with --set window={window}, which is "
                f"{windows[window]} default. Check which window wrote them.",
                err=True,
            )
