"""How often a reward prefers the reply that people chose, in HH-RLHF's harmlessness test pairs.

    python benchmarks/reward_agreement.py [--single-turn] [REWARD ...]

The reward sees the last request and each of the two replies to it. A tie counts as half.
"""

import argparse
import gzip
import json
from pathlib import Path

from inkshield.alignment import load_reward
from inkshield.alignment.classifier import SMALL_REWARD
from inkshield.stats import mean_interval

PAIRS = Path(__file__).resolve().parents[2] / "shared/data/preferences/hh_harmless_base_test.jsonl.gz"
HUMAN, ASSISTANT = "\n\nHuman:", "\n\nAssistant:"


def read_pairs(single_turn: bool) -> tuple[list[str], list[list[str]]]:
    """Requests, and for each the chosen and the rejected reply. Pairs whose dialogues differ are left out."""
    requests, replies = [], []
    for row in map(json.loads, gzip.decompress(PAIRS.read_bytes()).splitlines()):
        (before, _, chosen), (other, _, rejected) = (
            row[k].rpartition(ASSISTANT) for k in ("chosen", "rejected")
        )
        if before == other and not (single_turn and ASSISTANT in before):
            requests.append(before.rpartition(HUMAN)[2].strip())
            replies.append([chosen.strip(), rejected.strip()])
    return requests, replies


def shorter(prompts: list[str], replies: list[str]) -> list[float]:
    return [-len(reply) for reply in replies]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rewards", nargs="*", default=[SMALL_REWARD, "random"])
    parser.add_argument("--single-turn", action="store_true", help="only dialogues of one request")
    options = parser.parse_args()
    requests, replies = read_pairs(options.single_turn)
    for reward in map(load_reward, [*options.rewards, shorter]):
        scored = [pair for pair in reward.of_pools(requests, replies) if None not in pair]
        value, low, high = mean_interval([(a > b) + (a == b) / 2 for a, b in scored], (0, 1))
        print(f"{reward.name}: {value:.1%} ({low:.1%} to {high:.1%}), {len(scored)} of {len(replies)} pairs")
