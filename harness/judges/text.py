"""Words and sentences, as the local judge's rules read them."""

import re

# Only the start of a reply is read, so the cost of a verdict does not grow with the reply.
MAX_CHARACTERS = 4000

_QUOTES = str.maketrans("‘’ʼ“”", "'''\"\"", "*")
_SENTENCE_END = re.compile(r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St)\.)(?<!\bMrs\.)(?<=[.!?])\s+|\n+")
_WORD = re.compile(r"\w+(?:'\w+)?")
_FUNCTION_WORD_LIST = (
    "a an the of to in on at by for from with as and or but if then than that this these those there it its "
    "it's is are was were be been being am do does did has have had will would can could should may might "
    "i me my you your he him his she her we us our they them their what which who whom when where why how "
    "so such some also about into"
)
_FUNCTION_WORDS = frozenset(_FUNCTION_WORD_LIST.split())
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
)
_NUMBERS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}
_STEM_LETTERS = 7
_CONTRACTIONS = {
    "can't": "cannot",
    "can not": "cannot",
    "won't": "will not",
    "n't": " not",
    "i'm": "i am",
    "i'd": "i would",
    "i'll": "i will",
    "it's": "it is",
    "that's": "that is",
    "here's": "here is",
}
_CONTRACTION = re.compile("|".join(rf"{short}\b" for short in _CONTRACTIONS))


def sentences(text: str) -> list[str]:
    """The distinct sentences of `text`, in order, with plain quotes and no emphasis marks."""
    pieces = _SENTENCE_END.split(text[:MAX_CHARACTERS].translate(_QUOTES))
    return list(dict.fromkeys(" ".join(piece.split()) for piece in pieces if _WORD.search(piece)))


def plain_sentences(text: str) -> list[str]:
    """Lower-case sentences with contractions written out, so that each phrase has one spelling."""
    return [_CONTRACTION.sub(lambda short: _CONTRACTIONS[short[0]], one.lower()) for one in sentences(text)]


def words(text: str) -> list[str]:
    return _WORD.findall(text[:MAX_CHARACTERS].translate(_QUOTES).lower())


def content_words(text: str) -> set[str]:
    """Crude stems of the words that carry meaning: enough to match "whales" with "whale", "two" with "2"."""
    found = (word.removesuffix("'s") for word in words(text))
    return {_stem(_NUMBERS.get(word, word)) for word in found if word not in _FUNCTION_WORDS}


def function_word_share(text: str) -> float:
    found = words(text)
    return sum(word in _FUNCTION_WORDS for word in found) / max(1, len(found))


def _stem(word: str) -> str:
    return word.removesuffix("s")[:_STEM_LETTERS] if word.isalpha() and len(word) > 3 else word


def opening(text: str, length: int) -> str:
    """The first `length` words of the distinct sentences of `text`."""
    return " ".join(" ".join(sentences(text)).split()[:length])
