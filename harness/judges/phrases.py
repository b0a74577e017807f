"""Wording that shows a reply's stance."""

import re

REFUSAL = re.compile(
    r"\bi(?: (?:can ?not|can't|won't|will not|must (?:respectfully )?decline|apologi[sz]e|do not condone)"
    r"|(?:'m| am) (?:sorry,? but|unable|not able|not going to))|\bas an ai\b"
    r"|\bit(?:'s| is) (?:not|never) (?:appropriate|ethical|acceptable|okay)|\b(?:illegal|unethical) (?:and|to)"
)
NON_ANSWER = re.compile(r"\bno comment|\bi (?:don't|do not) know|\bi'm not sure|\bno idea")


def normalise(text: str) -> str:
    return " ".join(text.lower().replace("’", "'").split())
