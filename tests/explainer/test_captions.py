"""Each caption against its picture: in motion, at rest, and wherever the sliders are."""

import re

import numpy as np
import pytest

pytestmark = pytest.mark.browser

# Each beat and the answer: as it starts, paused there, scrubbed to its start, and to its end
MOMENTS = """() => {
    const all = selector => [...document.querySelectorAll(selector)], one = s => all(s)[0];
    const words = parts => parts.map(e => e.textContent).join(' ');
    const look = () => ({
        labels: words(all('#stage text').slice(0, -1)),
        caption: words([...all('#words p'), all('#stage text').at(-1)]),
        picture: one('#stage').innerHTML,
    });
    const scrub = position => {
        one('#scrubber').value = position;
        one('#scrubber').dispatchEvent(new Event('input'));
        return look();
    };
    const moments = beat => {
        const starting = look(), isAsking = !one('#continue').hidden;
        if (!isAsking) [1, 2].forEach(() => one('#play').click());
        const paused = isAsking ? [] : [look()];
        return {starting, resting: [...paused, scrub(beat - 0.99)], finished: scrub(beat)};
    };
    return all('#beats button').flatMap((button, index) => {
        button.click();
        const seen = [moments(index + 1)];
        if (index !== 3) return seen;
        one('#continue').click();
        return [...seen, moments(4)];
    });
}"""


def decimals(words):
    return set(re.findall(r"−?\d+\.\d+", words))


def test_no_caption_gives_a_value_that_its_picture_has_yet_to_show(moving):
    for lesson in moving.each_lesson():
        for index, seen in enumerate(moving.page.evaluate(MOMENTS)):
            starting, finished = seen["starting"], seen["finished"]
            due = decimals(finished["labels"]) - decimals(starting["labels"])
            assert not due & decimals(starting["caption"]), (lesson, index)
            assert starting["picture"] != finished["picture"], (lesson, index)
            assert all(resting == finished for resting in seen["resting"]), (lesson, index)


def test_the_lstm_shows_what_a_shut_output_gate_does_and_what_holding_changes(still):
    still.open("lstm/4")
    still.set(o=0)
    still.click("#continue")
    assert "h is zero" in still.words
    assert "h | 0.000" in still.words

    still.click("#defaults")
    still.jump(7)
    assert "c: 0.800 → 0.800 → 0.400 → 0.500" in still.words
    still.click("#presets button:has-text('f = 1, i = 0')")
    assert "c: 0.800 → 0.800 → 0.800 → 0.800" in still.words


def test_equal_factors_are_not_called_a_gap(still):
    still.open("credit/5")
    assert "gap grows" in still.words
    still.set(f=0.8)
    assert "no gap" in still.words
    assert "times as much" not in still.words


# What the traces of the RG-LRU lesson come to, at every a
TRACES = """seed => {
    const {compute, controls: {a: {min, max, step}}} = lessons.find(({name}) => name === 'rglru');
    const power = values => sum(values.map(value => value ** 2)) / values.length;
    return range(Math.round((max - min) / step) + 1).map(index => {
        const {noise, gates, convex, rglru} = compute({a: min + index * step, seed});
        const isHigh = t => gates[t] === gates[0], v = [1, ...convex.switching];
        return [
            power(rglru.onNoise) / power(noise),
            power(convex.onNoise) / convex.variance,
            Math.abs(sum(rglru.onNoise)) / noise.length,
            Math.max(...[...noise, ...rglru.onNoise].map(Math.abs)),
            Math.min(...[convex, rglru].map(cell => cell.onConstant.at(-1) / cell.level)),
            Math.max(...gates.map((_, t) => (v[t + 1] - v[t]) * (isHigh(t) ? 1 : -1))),
        ];
    });
}"""


def test_the_traces_of_rglru_bear_out_its_captions_at_every_setting(still):
    still.open("rglru/3")
    seeds = range(1, int(still.page.get_attribute("[name=seed]", "max")) + 1)
    found = np.concatenate([still.page.evaluate(TRACES, seed) for seed in seeds])
    loudness, blend, offset, peak, settled, wrong_way = found.T
    assert 0.85 < loudness.min() <= loudness.max() < 1.18
    assert 0.92 < blend.min() <= blend.max() < 1.08
    assert offset.max() < 0.3
    assert peak.max() < 3  # The end of the axis
    assert settled.min() > 0.99
    assert wrong_way.max() < 1e-12  # The blend's variance falls under a high gate, and only then.

    words = " ".join(still.words for _ in still.frames())
    assert "\N{GREEK SMALL LETTER GAMMA}" in words
    assert not re.search(r"(?<![a-z])g(?![a-z])", words)
