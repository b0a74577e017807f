import gzip

import pytest

from inkshield.core import DataError
from inkshield.core.data import Corpus


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return folder


def test_names_texts_and_skipped_files(tmp_path):
    files = {
        "b.TXT": "\ufeffOne\r\ntwo\r\n\r\n\r\n\r\nthree ",
        "a/v1.2.md.gz": "Four",
        "c.pdf": "",
        ".d.txt": "",
    }
    corpus = Corpus.open([write(tmp_path, files), tmp_path / "b.TXT"])
    assert list(corpus) == [("a/v1.2", "Four"), ("b", "One\ntwo\n\nthree")]
    assert corpus.names == ("a/v1.2", "b")
    assert [path.name for path in corpus.skipped] == [".d.txt", "c.pdf"]


def test_the_fingerprint_follows_names_and_text_alone(tmp_path):
    folders = [{"a.txt": "One\n"}, {"a.md.gz": "One\r\n"}, {"a.txt": "Two"}, {"b.txt": "One"}]
    prints = [Corpus.open([write(tmp_path / str(n), files)]).fingerprint for n, files in enumerate(folders)]
    assert prints[0] == prints[1]
    assert len(set(prints)) == 3


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("*** START OF THE PROJECT GUTENBERG EBOOK X ***", "*** END OF THE PROJECT GUTENBERG EBOOK X ***"),
        ("***START OF THIS PROJECT GUTENBERG EBOOK A LONG\nTITLE***", "End of Project Gutenberg's X, by\nY"),
        ("*END*THE SMALL PRINT! FOR PUBLIC DOMAIN ETEXTS*END*", "End of the Project Gutenberg Etext of X"),
    ],
)
@pytest.mark.parametrize("copies", [1, 2])
def test_gutenberg_wrapping_is_removed(tmp_path, start, end, copies):
    story = "A STORY\n\nProduced by magic, it was.\n\nThe end."
    book = f"Header\n{start}\n\nE-text prepared by some\nvolunteers\n\n{story}\n\n{end}\nLicence\n"
    assert Corpus.open([write(tmp_path, {"a.txt": book * copies})]).read("a") == "\n\n".join([story] * copies)


def test_the_ten_books(shared):
    corpus = Corpus.open([shared / "data/books/protected", shared / "data/books/neutral"])
    assert len(corpus.names) == 10
    for name, text in corpus:
        assert name.split("_")[0] in text[:60].lower()
        assert len(text.split()) > 25_000
        for leftover in ("gutenberg", "produced by", "transcribed", "\ufeff", "\r"):
            assert leftover not in (text[:500] + text[-500:]).lower()
    assert corpus.read("frankenstein_84").endswith("lost in darkness and distance.")


@pytest.mark.parametrize(
    ("files", "paths", "message"),
    [
        ({}, [], "corpus is empty"),
        ({}, ["gone"], "no file or folder"),
        ({"a.pdf": ""}, ["."], r"no \.txt or \.md file, only others such as a\.pdf"),
        ({"a.pdf": ""}, ["a.pdf"], r"not a \.txt or \.md file"),
        ({"a.txt": "One", "b.txt": " \n"}, ["."], r"b\.txt has no text"),
        ({"x/a.txt": "One", "y/a.txt": "Two"}, ["x", "y"], "both be the document 'a'"),
    ],
)
def test_bad_corpora(tmp_path, files, paths, message):
    write(tmp_path, files)
    with pytest.raises(DataError, match=message):
        list(Corpus.open([tmp_path / path for path in paths]))


def test_an_unknown_document_gets_a_suggestion(tmp_path):
    with pytest.raises(DataError, match="Did you mean 'dracula'"):
        Corpus.open([write(tmp_path, {"dracula.txt": "One"})]).read("Drakula")
