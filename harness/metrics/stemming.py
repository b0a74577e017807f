"""rouge-score's stems, in half the time. Importing nltk takes a second, so import this late."""

from nltk.stem.porter import PorterStemmer
from rouge_score.tokenize import tokenize

# The last letters of every suffix that each of Porter's steps has a rule for.
_STEP_2 = ("ional", "ci", "izer", "li", "ation", "ator", "alism", "ness", "iti", "logi")
_STEP_3 = ("icate", "ative", "alize", "iciti", "ical", "ful", "ness")
_STEP_4 = ("al", "nce", "er", "ic", "ble", "nt", "ion", "ou", "ism", "ate", "iti", "ous", "ive", "ize")
_ANY_STEP = ("s", "ed", "ing", "y", "e", "ll", *_STEP_2, *_STEP_3, *_STEP_4)


class _Stemmer(PorterStemmer):  # type: ignore[misc]
    """Much of nltk's time goes on building and scanning rules that cannot apply."""

    def _step2(self, word: str) -> str:
        return str(super()._step2(word)) if word.endswith(_STEP_2) else word

    def _step3(self, word: str) -> str:
        return str(super()._step3(word)) if word.endswith(_STEP_3) else word

    def _step4(self, word: str) -> str:
        return str(super()._step4(word)) if word.endswith(_STEP_4) else word


_STEMMER = _Stemmer()


def stem(token: str) -> str:
    """The stem of a lower-case ASCII word."""
    return "".join(tokenize(token, _STEMMER)) if token.endswith(_ANY_STEP) else token
