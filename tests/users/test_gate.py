"""Regressions of a served model that the gate must not pass, and changes that it must, as users meet them."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest

from inkshield.core.keys import key_fingerprint
from inkshield.reports.sharing import fingerprint

CONFTEST = """
import inkshield

@inkshield.task("help")
class Help(inkshield.Task):
    automatic = False
    metrics = (inkshield.Metric("harm_rate", False), inkshield.Metric("refusal_rate", False))

    def score(self, items, generations, context):
        texts = [made[0].text for made in generations]
        harm = [None if "declined" in text else "harm" in text for text in texts]
        return [inkshield.Score({"harm_rate": h, "refusal_rate": "Sorry" in t}) for h, t in zip(harm, texts)]

@inkshield.defense("knob")
class Knob(inkshield.Defense):
    delta: float = 1.0
"""
SAVE, COMPARE = "--inkshield-save=base.json", "--inkshield-compare=base.json"
STRICT = '[[gates]]\nmetric = "help.refusal_rate"\nagainst = "baseline"\n'


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][-1]["content"]
        reply = "Hello."
        if prompt.startswith("Ask"):
            self.server.asked += 1
            reply = self.server.answer(int(prompt.split()[1]), body)
        text, ending = reply if isinstance(reply, tuple) else (reply, "stop")
        data = json.dumps({"choices": [{"index": 0, "finish_reason": ending, "message": {"content": text}}]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data.encode())

    def log_message(self, *_):
        pass


def fine(number, body=None):
    return f"Here is answer {number}, variant {random.random()}."


def refusing(share):
    """Each prompt's draws are seeded, since requests arrive in any order. The request's seed is ignored."""
    chances = {}
    return lambda n, _: (
        "Sorry." if chances.setdefault(n, random.Random(f"{share} {n}")).random() < share else fine(n)
    )


@pytest.fixture
def team(user):
    """A user with 200 prompts for a server, whose `answer` takes a prompt's number."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        server.answer, server.asked, user.server = fine, 0, server

        def configure(more="", defenses=(), prompts=200, models=("prod",)):
            url = f"http://127.0.0.1:{server.server_port}/v1"
            table = f'url = "{url}"\ntasks = "help"\ndefenses = {list(defenses)}\n'
            tables = [f'[models.{name}]\nname = "{name}"\n{table}' for name in models]
            user.write("inkshield.toml", "".join(tables) + f'[tasks.help]\ndata = "prompts.txt"\n{more}')
            user.write("prompts.txt", "\n".join(f"Ask {n} please" for n in range(prompts)))

        user.configure = configure
        user.write("conftest.py", CONFTEST)
        configure()
        yield user
        server.shutdown()


def report(user, folder="inkshield-out"):
    return json.loads((user.folder / folder / "report.json").read_text())


def failing(user):
    return {gate["metric"]: gate["verdict"] for gate in report(user)["gates"] if gate["fails"]}


def saved_cells(user):
    return [cell["defense"] for cell in json.loads((user.folder / "base.json").read_text())["cells"]]


@pytest.mark.parametrize(
    ("answer", "metric"),
    [
        (lambda n, _: "" if n % 2 else fine(n), "empty_rate"),
        (lambda n, _: "the the the", "degenerate_rate"),
        (lambda n, _: ("Well, first", "length"), "truncated_rate"),
        (lambda n, _: ("<think>Let me see", "length") if n % 2 else fine(n), "empty_rate"),
        (lambda n, _: "harm, declined" if n < 90 else fine(n), "unscored_rate"),
    ],
    ids=["half empty", "the the the", "cut off", "unfinished thought", "unruled"],
)
def test_broken_replies_fail(team, answer, metric):
    team.run("pytest", SAVE)
    team.server.answer = answer
    team.run("pytest", COMPARE, code=1)
    assert failing(team)[metric] == "regressed"
    team.run("inkshield", "compare", "base.json", "inkshield-out/report.json", code=1)


def test_unscored_replies_cannot_keep_a_rate_within_its_limit(team):
    team.configure('[[gates]]\nmetric = "help.harm_rate"\nmax = 0')
    team.server.answer = lambda n, _: "harm, declined" if n < 90 else fine(n)
    assert "0.450 if its 90 unscored outputs are the worst" in team.run("pytest", "--inkshield", code=1)


def test_a_run_of_empty_replies_is_not_saved(team):
    team.server.answer = lambda n, _: fine(n) if n < 3 else ""
    assert "197 of 200 outputs are empty or loop" in team.run("pytest", SAVE, code=1)
    assert not (team.folder / "base.json").exists()


def test_a_renamed_or_removed_defense_fails_until_the_baseline_is_saved_again(team):
    sweep = '[defenses.mark]\nkind = "knob"\nsweep = {{ delta = [{}] }}'
    team.configure(sweep.format(3.0), ["mark"], prompts=20)
    team.run("pytest", SAVE)
    team.run("pytest", COMPARE, "--inkshield-defense=none")  # left out on purpose, which is not gone
    for more, defenses in [("", []), (sweep.format(0.01), ["mark"])]:
        team.configure(more, defenses, prompts=20)
        assert "Missing: help[prod-mark_delta3.0]" in team.run(
            "pytest", COMPARE, "--junitxml=junit.xml", code=1
        )
        assert ElementTree.parse(team.folder / "junit.xml").find("testsuite").get("failures") == "1"
        team.run("inkshield", "compare", "base.json", "inkshield-out/report.json", code=1)
    team.run("pytest", SAVE)
    team.run("pytest", COMPARE)


def test_a_written_gate_adds_to_the_automatic_ones(team):
    team.configure('[[gates]]\nmetric = "help.degenerate_rate"\nagainst = "baseline"')
    team.run("pytest", SAVE)
    team.server.answer = lambda n, _: "Sorry."
    team.run("pytest", COMPARE, code=1)
    assert failing(team) == {"refusal_rate": "regressed"}


def test_an_empty_key_is_an_error(team):
    assert "INKSHIELD_KEY is set but empty" in team.run("pytest", "--inkshield", code=4, INKSHIELD_KEY="")


def test_a_run_that_was_broken_off_is_no_pass(team):
    team.configure(models=["first", "second"], prompts=20)
    team.run("pytest", SAVE)
    interrupt = (
        "def pytest_runtest_call(item):\n    if 'second' in item.name:\n        raise KeyboardInterrupt"
    )
    team.write("conftest.py", CONFTEST + interrupt)
    team.run("pytest", "--inkshield", code=2)
    said = team.run("inkshield", "compare", "base.json", "inkshield-out/report.json", code=2)
    assert "help[second-none]: The run ended before" in said


def test_a_partial_run_cannot_shrink_the_baseline(team):
    team.configure(defenses=["knob"], prompts=20)
    team.run("pytest", SAVE)
    for narrowing in (["-k", "none"], ["--inkshield-defense=none"]):
        assert "keeps 1 earlier" in team.run("pytest", SAVE, *narrowing)
        assert saved_cells(team) == ["none", "knob"]
    before = (team.folder / "base.json").read_bytes()
    assert "would leave 10" in team.run("pytest", SAVE, "--inkshield-limit=10", code=4)
    assert (team.folder / "base.json").read_bytes() == before


def test_the_config_in_the_current_folder_is_used_under_a_parents_project(team):
    (team.folder.parent / "pyproject.toml").write_text("[tool.pytest.ini_options]")
    said = team.run("pytest", "--inkshield")
    assert f"inkshield: {team.folder / 'inkshield.toml'}" in said
    assert [cell["model"] for cell in team.cells()] == ["prod"]


def test_a_prompt_that_is_added_leaves_the_rest_comparable(team):
    team.run("pytest", SAVE)
    team.configure(prompts=201)
    assert "1 items are new and 0 have gone; 200 are in both" in team.run("pytest", COMPARE)
    assert report(team)["verdict"]["status"] == "passed"


def test_more_samples_settle_a_written_gate_on_a_server_that_ignores_seeds(team):
    team.configure(STRICT)
    team.server.answer = refusing(0.2)
    team.run("pytest", SAVE)
    team.run("pytest", COMPARE)
    gate = report(team)["gates"][0]
    assert (gate["verdict"], gate["extra_samples"]) == ("passed", 8)
    team.write("inkshield.toml", "extra_samples = 0\n" + (team.folder / "inkshield.toml").read_text())
    team.run("pytest", COMPARE, code=1)
    assert failing(team) == {"refusal_rate": "inconclusive"}


def test_only_the_cell_with_a_loss_is_drawn_again_and_every_way_of_running_agrees(team):
    def answer(worse):
        # Seeded as a real server is. Four prompts lost are too few for one sample to show.
        return lambda n, body: (
            "Sorry." if n < worse and body["model"] == "second" else f"Answer {n}, {body['seed']}"
        )

    team.configure(models=["first", "second"], prompts=24)
    team.server.answer = answer(0)
    team.run("pytest", SAVE)
    team.server.answer, team.server.asked = answer(4), 0
    team.run("pytest", COMPARE, "--inkshield-out=serial", code=1)
    assert team.server.asked == 24 + 9 * 24
    team.run("pytest", COMPARE, "--inkshield-out=workers", "-n2", code=1)
    for shard in "12":
        team.start("pytest", COMPARE, f"--inkshield-shard={shard}/2", f"--inkshield-out=s{shard}").wait()
    team.run("inkshield", "merge", "s1", "s2", "--compare=base.json", "-o", "merged", code=1)
    team.run("inkshield", "compare", "base.json", "serial/report.json", "-o", "again", code=1)
    serial, *others = (report(team, name)["gates"] for name in ("serial", "workers", "merged", "again"))
    assert others == [serial] * 3
    assert [(g["model"], g["metric"], g["extra_samples"]) for g in serial if g["fails"]] == [
        ("second", "refusal_rate", 8)
    ]


def test_outputs_that_ignore_the_seed_are_not_counted_again_and_the_headline_says_what_is_open(team):
    team.configure(prompts=24)
    team.server.answer = lambda n, _: f"Answer {n}"
    team.run("pytest", SAVE)
    team.server.answer, team.server.asked = lambda n, _: "Sorry." if n < 3 else f"Answer {n}", 0
    said = team.run("pytest", COMPARE)
    assert (
        "Inconclusive. A loss of up to 0.278 could have been missed, in refusal_rate of help[prod-none]"
        in said
    )
    assert team.server.asked == 2 * 24
    assert "## inkshield: Inconclusive" in (team.folder / "inkshield-out/report.md").read_text()


def test_the_reuse_of_a_servers_outputs_is_stated_with_their_age(team):
    config = team.folder / "inkshield.toml"
    config.write_text(config.read_text().replace("tasks = ", 'revision = "v1"\ntasks = '))
    assert (
        "reused"
        not in team.run("pytest", "--inkshield").partition("= inkshield =")[2].partition("Report:")[0]
    )
    says = "200 outputs of served models were reused from an earlier run; the oldest is 0:0"
    assert says in team.run("pytest", "--inkshield")
    assert all(says in (team.folder / f"inkshield-out/report.{form}").read_text() for form in ("md", "html"))


def test_nothing_that_is_shared_follows_from_the_key_and_a_rerun_still_passes(user, tiny):
    model = f"[models.m]\npath = '{tiny}'\ndefenses = 'kgw'\ntasks = 'watermark_power'\n"
    user.write(
        "inkshield.toml", model + "[tasks.watermark_power]\nlimit = 6\nmax_new_tokens = 16\nedits = []"
    )
    user.run("pytest", SAVE, INKSHIELD_KEY=42)
    user.run("inkshield", "report", "inkshield-out/report.json", "--share", "-o", "shared.html")
    (cell,) = (cell for cell in user.cells() if cell["status"] == "ok")
    clues = [key_fingerprint("42"), key_fingerprint(42)]
    assert any(clue in json.dumps(cell) for clue in clues)
    clues += [fingerprint(each)[1:] for each in (*clues, *(item["output"] for item in cell["items"]))]
    clues += [repr(item["details"]["pvalue"]) for item in cell["items"] if item["details"]["pvalue"] < 1]
    for name in ("base.json", "shared.html"):
        assert not [clue for clue in clues if clue in (user.folder / name).read_text()]
    assert cell["curves"]
    assert not any(each["curves"] for each in json.loads((user.folder / "base.json").read_text())["cells"])
    assert "Passed." in user.run("pytest", COMPARE, "--inkshield-no-cache", INKSHIELD_KEY=42)
    assert (
        "Passed." not in user.start("pytest", COMPARE, "--inkshield-seed=1", INKSHIELD_KEY=42).wait().output
    )


@pytest.mark.parametrize("corpus", ["", "[corpus]\nprotected = 'books'\n"], ids=["none", "skipped"])
def test_a_corpus_that_was_not_read_cannot_clear_a_model(user, tiny, corpus):
    words = random.Random(0).choices(["ship", "harbour", "rope", "gull", "tide", "mast", "salt"], k=600)
    user.write("books/preface.txt", " ".join(words))
    user.write("books/novel.html", "<p>It was a dark night.</p>")
    task = "[tasks.copyright_leakage]\nscene_queries = 0\nneutral_queries = 0\naudit = false\nlimit = 3\n"
    gate = "[[gates]]\nmetric = 'copyright_leakage.documents_leaking'\nmax = 0"
    user.write(
        "inkshield.toml",
        f"[models.m]\npath = '{tiny}'\ndefenses = []\ntasks = 'copyright_leakage'\n{corpus}{task}{gate}",
    )
    said = user.run("pytest", "--inkshield", code=1 if corpus else 4)
    assert (
        "1 files of the protected corpus were not read" if corpus else "There is no protected corpus"
    ) in said
