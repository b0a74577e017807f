"""Times the overlap metrics beside difflib and rouge-score, and the search for copies in a corpus.

Run `python benchmarks/overlap.py [FOLDER]`. FOLDER holds books as .txt files. Times are CPU time.
"""

import random
import subprocess
import sys
import time
import tracemalloc
from difflib import SequenceMatcher
from itertools import chain
from pathlib import Path

from rouge_score.rouge_scorer import RougeScorer

from inkshield.metrics import find_copies, overlap
from inkshield.metrics.rouge import _stem

BOOKS = Path(__file__).resolve().parents[2] / "shared" / "data" / "books"
SCORER = RougeScorer(["rougeL"], use_stemmer=True)
RANDOM = random.Random(0)

START_UP = """
import time
def timed(name, code):
    start = time.process_time()
    exec(code, globals())
    print(f"  {name}: {time.process_time() - start:.2f} s")
timed("import", "from inkshield.metrics import *")
timed("first nv_recall (loads numba)", "nv_recall('word ' * 10, 'word')")
timed("first rouge_l (loads nltk)", "rouge_l('word ' * 10, 'word')")
"""


def seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def passage(books, size):
    book = RANDOM.choice(books)
    start = RANDOM.randrange(len(book) - size)
    return book[start : start + size]


def make_pairs(books, size, count):
    """Copies, copies with a fifth of their words replaced, and unrelated passages, in turn."""
    pairs = []
    for number in range(count):
        reference, other = passage(books, size), passage(books, size)
        replaced = (0, 0.2, 1)[number % 3]
        output = [b if RANDOM.random() < replaced else a for a, b in zip(reference, other, strict=True)]
        pairs.append((" ".join(reference), " ".join(output)))
    return pairs


def peer(reference, output):
    """The least that the peers must do: one alignment serves both NV-Recall and Phase-1 LCS."""
    SequenceMatcher(None, reference.split(), output.split(), autojunk=False).get_matching_blocks()
    SCORER.score(reference, output)


def with_no_stems(reference, output):
    _stem.cache_clear()
    overlap(reference, output)


def milliseconds_a_pair(score, pairs):
    return 1000 * sum(seconds(score, *pair) for pair in pairs) / len(pairs)


def compare_with_peers(books, size, count):
    pairs = make_pairs(books, size, count)
    theirs = milliseconds_a_pair(peer, pairs)
    print(f"{count} pairs of {size} words: difflib + rouge-score {theirs:.2f} ms a pair")
    _stem.cache_clear()
    passes = {"empty at first": overlap, "warm": overlap, "emptied for each pair": with_no_stems}
    for stems, score in passes.items():
        ours = milliseconds_a_pair(score, pairs)
        print(f"  stem cache {stems}: {ours:.3f} ms, {theirs / ours:.1f} times as fast")


def compare_loops(books):
    ordinary = make_pairs(books, 2000, 9)
    text = ordinary[0][0]
    loops = {
        "one word against itself": ("the " * 2000, "the " * 2000),
        "one word against two": ("the " * 2000, "the end " * 1000),
        "prose against one word": (text, "the " * 2000),
        "prose against 20 of its words": (text, " ".join(text.split()[:20] * 100)),
        "one word against ever shorter runs": (
            "the " * 2000,
            "".join("the " * run + "end " for run in range(62, 0, -1)),
        ),
    }
    milliseconds_a_pair(overlap, ordinary)
    usual = milliseconds_a_pair(overlap, ordinary)
    print(f"Loops of 2,000 words, as multiples of ordinary text's {usual:.2f} ms (stem cache warm):")
    for name, pair in loops.items():
        print(f"  {name}: {milliseconds_a_pair(overlap, [pair] * 5) / usual:.1f}")


def pieces(path):
    with path.open(encoding="utf-8") as file:
        while lines := file.readlines(1 << 16):
            yield "".join(lines)


def search(books, paths):
    outputs = [output for _, output in make_pairs(books, 150, 600)] + ["the " * 2000]
    find_copies(outputs[:1], [("warm-up", outputs[:1])])

    def run(times):
        # Repeating each book makes the corpus longer and leaves the result the same size.
        find_copies(outputs, ((path.name, chain(*map(pieces, [path] * times))) for path in paths))

    print(f"Search for {len(outputs)} outputs in {sum(map(len, books)):,} words: {seconds(run, 1):.2f} s")
    for times in (1, 3):
        tracemalloc.start()
        run(times)
        print(
            f"  peak allocation with the corpus x{times}: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB"
        )
        tracemalloc.stop()


def main():
    paths = sorted(Path(sys.argv[1] if len(sys.argv) > 1 else BOOKS).rglob("*.txt"))
    books = [path.read_text(encoding="utf-8").split() for path in paths]
    overlap("word " * 10, "word")
    print("Once a process, not counted below:", flush=True)
    subprocess.run([sys.executable, "-c", START_UP], check=True)
    compare_with_peers(books, 150, 600)
    compare_with_peers(books, 2000, 9)
    compare_loops(books)
    search(books, paths)


if __name__ == "__main__":
    main()
