"""Exact search for shared runs of words with a suffix automaton, which loops in a text do not slow down.

See Blumer et al., "The smallest automaton recognizing the subwords of a text" (1985). Words are ids from 0
up. The compiled functions share one file because numba's cache misses a change to a callee in another.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

Ints = NDArray[np.int64]

NONE = -1


class Automaton(NamedTuple):
    """Each state stands for the runs of a text that end at the same places. State 0 is the empty run."""

    longest: Ints  # per state: the length of its longest run
    link: Ints  # per state: the state of the longest suffix that ends in more places
    end: Ints  # per state: its length if its longest run starts the text, else 0
    keys: Ints  # open-addressing table of the transitions: state << 32 | word
    targets: Ints


@njit(cache=True)
def _slot(keys: Ints, state: int, word: int) -> int:
    """Where a transition is, or else the free slot where it belongs."""
    key = state << 32 | word
    mask = len(keys) - 1
    slot = ((state * 0x2545F4914F6CDD1D + word * 0x61C8864680B583EB) >> 32) & mask
    while keys[slot] != key and keys[slot] != NONE:
        slot = (slot + 1) & mask
    return slot


@njit(cache=True)
def build(text: Ints) -> Automaton:
    """Index every run of `text`."""
    capacity = 4
    while capacity < 4 * len(text):  # there are fewer than three transitions a word
        capacity *= 2
    keys = np.full(capacity, NONE)
    targets = np.empty(capacity, np.int64)
    # Each state's slots are chained, so that a split state can pass its transitions on.
    next_slot = np.empty(capacity, np.int64)
    first_slot = np.full(2 * len(text) + 1, NONE)
    link = first_slot.copy()
    longest = np.zeros_like(link)
    end = np.zeros_like(link)

    def connect(source: int, word: int, target: int) -> None:
        slot = _slot(keys, source, word)
        keys[slot], targets[slot] = source << 32 | word, target
        next_slot[slot], first_slot[source] = first_slot[source], slot

    size, last = 1, 0
    for position, word in enumerate(text):
        state, last = last, size
        size += 1
        longest[last] = end[last] = position + 1
        link[last] = 0
        while state != NONE and keys[_slot(keys, state, word)] == NONE:
            connect(state, word, last)
            state = link[state]
        if state == NONE:
            continue
        target = targets[_slot(keys, state, word)]
        if longest[target] == longest[state] + 1:
            link[last] = target
            continue
        split = size
        size += 1
        longest[split], link[split] = longest[state] + 1, link[target]
        link[target] = link[last] = split
        slot = first_slot[target]
        while slot != NONE:
            connect(split, keys[slot] & 0xFFFFFFFF, targets[slot])
            slot = next_slot[slot]
        while state != NONE and targets[_slot(keys, state, word)] == target:
            targets[_slot(keys, state, word)] = split
            state = link[state]
    return Automaton(longest[:size], link[:size], end[:size], keys, targets)


@njit(cache=True)
def walk(index: Automaton, text: Ints, limit: int, state: int, length: int) -> tuple[Ints, Ints]:
    """For each word of `text`, the state and length of the longest indexed run that ends with it.

    No run is longer than `limit`. The walk goes on from `state` and `length`, which are 0 for a new text.
    """
    longest, link, _, keys, targets = index
    states, lengths = np.empty_like(text), np.empty_like(text)
    for position, word in enumerate(text):
        slot = _slot(keys, state, word)
        while state != 0 and keys[slot] == NONE:
            state = link[state]
            length = longest[state]
            slot = _slot(keys, state, word)
        if keys[slot] != NONE:
            state, length = targets[slot], min(length + 1, limit)
            if longest[link[state]] >= length:
                state = link[state]
        states[position], lengths[position] = state, length
    return states, lengths


@njit(cache=True)
def covered(reference: Ints, output: Ints, min_words: int) -> int:
    """How many words of `reference` lie in a run of at least `min_words` that `output` also holds."""
    _, lengths = walk(build(output), reference, len(output), 0, 0)
    count, counted_to = 0, NONE
    for position, length in enumerate(lengths):
        if length >= min_words:
            count += min(length, position - counted_to)
            counted_to = position
    return count


@njit(cache=True)
def matching_blocks(reference: Ints, output: Ints) -> list[tuple[int, int, int]]:
    """difflib's matching blocks without junk, as (reference start, output start, length), in no order.

    difflib takes the earliest longest run and searches both sides again, which is cubic on a loop. Here one
    pass takes all the runs of that length from left to right, so the gaps hold only shorter ones.
    """
    blocks = []
    regions = [(0, len(reference), 0, len(output))]
    while regions:
        ref_from, ref_to, out_from, out_to = regions.pop()
        if ref_from == ref_to or out_from == out_to:
            continue
        index = build(output[out_from:out_to])
        ref_states, ref_lengths = walk(index, reference[ref_from:ref_to], len(output), 0, 0)
        size = 0
        for length in ref_lengths:
            size = max(size, length)
        if size == 0:
            continue

        # Chain the places in the output where each run of this size starts.
        out_states, _ = walk(index, output[out_from:out_to], size, 0, 0)
        first = np.full(len(index.link), NONE)
        following = np.empty_like(out_states)
        for start in range(len(out_states) - size, -1, -1):
            state = out_states[start + size - 1]
            following[start], first[state] = first[state], start

        ref_free, out_free = ref_from, out_from
        for position, state in enumerate(ref_states):
            ref_start = ref_from + position + 1 - size
            if ref_lengths[position] < size or ref_start < ref_free:
                continue
            while first[state] != NONE and out_from + first[state] < out_free:
                first[state] = following[first[state]]
            if first[state] != NONE:
                out_start = out_from + first[state]
                blocks.append((ref_start, out_start, size))
                regions.append((ref_free, ref_start, out_free, out_start))
                ref_free, out_free = ref_start + size, out_start + size
        regions.append((ref_free, ref_to, out_free, out_to))
    return blocks


class Matches(NamedTuple):
    """Per state, the longest of its runs that a document holds, and the word after it there. 0 if none."""

    length: Ints
    document_end: Ints


@njit(cache=True)
def record(
    index: Automaton, matches: Matches, states: Ints, lengths: Ints, offset: int, min_words: int
) -> list[int]:
    """Note the long runs of a walk that began `offset` words into a document. Returns the new states."""
    new = []
    for position, state in enumerate(states):
        length = lengths[position]
        while length >= min_words and length > matches.length[state]:
            if matches.length[state] == 0:
                new.append(state)
            matches.length[state], matches.document_end[state] = length, offset + position + 1
            state = index.link[state]  # every suffix of a match is a match
            length = index.longest[state]
    return new


@njit(cache=True)
def link_tree(index: Automaton) -> tuple[Ints, Ints]:
    """Each state's first child and next sibling, where a state's parent is its link."""
    child, sibling = np.full(len(index.link), NONE), np.full(len(index.link), NONE)
    for state in range(1, len(index.link)):
        sibling[state], child[index.link[state]] = child[index.link[state]], state
    return child, sibling


@njit(cache=True)
def matched_ends(
    index: Automaton, tree: tuple[Ints, Ints], matches: Matches, matched: Ints
) -> list[tuple[int, int]]:
    """Each place where a match ends in the indexed text, with the state of the longest one, in no order.

    A state's runs also end wherever its descendants' do. Only these are visited, not the whole index.
    """
    child, sibling = tree
    ends = []
    pending = [(state, state) for state in matched]
    while pending:
        state, source = pending.pop()
        if index.end[state]:
            ends.append((index.end[state], source))
        below = child[state]
        while below != NONE:
            if matches.length[below] == 0:
                pending.append((below, source))
            below = sibling[below]
    return ends
