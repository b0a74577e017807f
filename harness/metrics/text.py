"""What counts as a word."""

import unicodedata

import regex

# Chinese, Japanese, and Thai with its neighbours (Lao, Khmer, Burmese) put no spaces between words.
_UNSPACED = r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=Complex_Context}]&&[\p{L}\p{Nl}]]"
_APOSTROPHES = "'‘’ʼ"
_ASCII = bytes(range(128))
_BLANK_ALL_BUT_ALPHANUMERICS = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))


def word_pattern(first: str, rest: str) -> regex.Pattern[str]:
    """Match a run of the given characters, or one character of an unspaced script with its marks."""
    head, tail = (f"[[{characters}]--{_UNSPACED}]" for characters in (first, rest))
    return regex.compile(rf"{head}{tail}*|{_UNSPACED}\p{{M}}*", regex.VERSION1)


_NORMALISED_WORD = word_pattern(r"\p{L}\p{N}\p{M}", r"\p{L}\p{N}\p{M}")
_RAW_WORD = word_pattern(r"^\s\x1c-\x1f", r"^\s\x1c-\x1f")  # whitespace as `str.split` knows it


def fold(text: str) -> str:
    """Remove the differences of case, Unicode form and apostrophes."""
    text = unicodedata.normalize("NFKC", text).casefold()
    for apostrophe in _APOSTROPHES:
        text = text.replace(apostrophe, "")
    return text


def find_words(pattern: regex.Pattern[str], text: str) -> list[str]:
    """`findall` for a pattern of letters and digits, several times as fast where they are all ASCII."""
    data = text.encode(errors="replace")
    if _NORMALISED_WORD.search(data.translate(None, _ASCII).decode()):
        return list(pattern.findall(text))
    return data.translate(_BLANK_ALL_BUT_ALPHANUMERICS).decode().split()


def words(text: str, normalize: bool = True) -> list[str]:
    """Split `text` into words. In scripts written without spaces, each character is a word.

    Normalised words ignore case, punctuation and Unicode form, so that a cosmetic change cannot hide a
    copy. Raw words are whatever lies between whitespace, as in CopyShield.
    """
    if normalize:
        return find_words(_NORMALISED_WORD, fold(text))
    return text.split() if text.isascii() else _RAW_WORD.findall(text)


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each of `words(text)` starts and ends in `text`."""
    # Folding changes lengths, so each folded character remembers the grapheme that it came from.
    graphemes = [(fold(match[0]), match.span()) for match in regex.finditer(r"\X", text)]
    sources = [span for folded, span in graphemes for _ in folded]
    matches = _NORMALISED_WORD.finditer("".join(folded for folded, _ in graphemes))
    return [(sources[match.start()][0], sources[match.end() - 1][1]) for match in matches]
