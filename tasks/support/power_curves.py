"""The figures of `watermark_power`. Each shows the watermarks together, and then each one's tests."""

from functools import partial

from inkshield.core import Axis, Curve

_POWER = Axis("value", "Power", "share")
_by_test = partial(Curve, by="test", compare="both")

POWER_CURVES = (
    _by_test(
        "power_by_edit",
        "Power under edits",
        Axis("fraction", "Fraction edited"),
        _POWER,
        "The share of marked texts still detected as more of each is edited.",
        panels="edit",
    ),
    _by_test(
        "power_by_length",
        "Power by length",
        Axis("length", "Tokens", "count"),
        _POWER,
        "Detection from the first tokens of each text alone.",
    ),
    _by_test(
        "power_by_temperature",
        "Power by temperature",
        Axis("temperature", "Temperature"),
        _POWER,
        "Cooler sampling leaves less choice to carry a mark.",
    ),
    _by_test(
        "roc",
        "ROC",
        Axis("false_positive_rate", "Nominal false-positive rate", "log"),
        _POWER,
        "Power at each nominal false-positive rate, which is the threshold on the p-value.",
    ),
    _by_test(
        "false_positives",
        "False positives",
        Axis("source", "Source", "names"),
        Axis("value", "Flagged", "zero"),
        "Unmarked texts that are flagged, by source. The dashed line is the nominal rate; "
        "the worst of many keys passes it by chance.",
        worst_of="key",
        rule="alpha",
    ),
)
