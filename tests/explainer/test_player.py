"""The player's controls, and the layout of every frame."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

pytestmark = pytest.mark.browser

# Each lesson, and a part of its answer at the default settings
ANSWERS = {
    "rnn": "0.180",
    "lstm": "0.800",
    "credit": "0.3585",
    "gru": "0.734",
    "directions": "[0.000, 0.090]",
    "rglru": "4.359",
    "samu": "swapped, it ends at",
}
each_lesson = pytest.mark.parametrize("lesson", ANSWERS)
BEAT, SETTLE = 16, 2.5  # Seconds


def position(explainer):
    return float(explainer.page.input_value("#scrubber"))


def test_nothing_plays_on_load(moving):
    moving.open("")
    for number in range(1, 8):
        moving.click(f"nav a:nth-child({number})")
        moving.page.wait_for_selector(f"#title:has-text('Lesson {number}')")
        before = moving.page.content(), position(moving)
        moving.wait(2 * BEAT)
        assert (moving.page.content(), position(moving)) == before
        assert (moving.beat, moving.is_playing) == (1, False)
        assert "not a trained model" in moving.page.inner_text("#settings")
        moving.click("#play")  # The next lesson must not inherit this.


@each_lesson
def test_beat_4_stops_with_its_answer_hidden_until_continue(moving, lesson):
    moving.open(lesson)
    moving.page.select_option("#speed", "4")
    moving.click("#play")
    moving.wait(2 * BEAT)
    asked = moving.picture
    moving.click("#next")
    moving.page.keyboard.press("k")
    moving.page.keyboard.press("ArrowRight")
    moving.wait(BEAT)
    assert (moving.beat, moving.is_playing, moving.picture) == (4, False, asked)
    assert "?" in moving.page.inner_text("#heading")
    assert ANSWERS[lesson] not in moving.words

    moving.click("#continue")
    moving.wait(SETTLE / 4)
    assert (moving.beat, moving.is_playing) == (4, True)
    assert ANSWERS[lesson] in moving.words
    moving.wait(BEAT)
    assert (moving.beat, moving.is_playing) == (moving.beats, False)

    moving.jump(4)
    moving.wait(SETTLE)
    assert moving.picture == asked


def test_play_moves_the_picture_at_once(moving):
    def pictures_in_a_second():
        moving.page.keyboard.press("k")
        pictures = set()
        for _ in range(2):
            moving.wait(0.5)
            pictures.add(moving.picture)
        return len(pictures)

    for lesson in moving.each_lesson():
        assert pictures_in_a_second() == 2, lesson
    moving.page.keyboard.press("k")
    moving.page.keyboard.press("ArrowRight")
    moving.wait(SETTLE)
    assert pictures_in_a_second() == 2


def test_play_pause_speed_and_replay(moving):
    moving.open("rnn")
    covered = {}
    for speed in "0.5", "2":
        moving.page.select_option("#speed", speed)
        moving.click("#replay")
        moving.wait(BEAT / 2)
        moving.click("#play")
        covered[speed] = position(moving)
        moving.wait(BEAT)
        assert position(moving) == covered[speed]
    assert covered == pytest.approx({"0.5": 0.25, "2": 1}, abs=0.03)


def test_back_and_next_move_one_beat_and_stop(moving):
    moving.open("rnn")
    pictures = [moving.picture]
    moving.click("#back")
    moving.click("#next")
    for _ in range(3):
        moving.wait(SETTLE / 3)
        pictures.append(moving.picture)
    moving.wait(2 * BEAT)
    assert len(set(pictures)) == 4  # It moves into place.
    assert (moving.beat, moving.picture) == (2, pictures[-1])
    moving.click("#back")
    moving.wait(SETTLE)
    assert moving.picture == pictures[0]


def test_the_scrubber_stops_at_a_question_that_is_still_open(moving):
    moving.open("rnn")
    first = moving.picture
    moving.page.fill("#scrubber", "1.1")
    assert (moving.beat, moving.picture != first) == (2, True)
    moving.page.fill("#scrubber", "6")
    assert (moving.beat, ANSWERS["rnn"] in moving.words) == (4, False)
    moving.click("#continue")
    moving.page.fill("#scrubber", "6")
    assert "−0.721" in moving.words

    moving.open("rnn/6")
    moving.page.fill("#scrubber", "4")
    assert ANSWERS["rnn"] not in moving.words


def test_a_held_key_stops_at_the_question_and_a_clicker_gets_past_it(still):
    still.open("rnn")
    still.page.focus("#next")
    still.page.keyboard.press("PageDown")
    still.page.keyboard.press("PageDown")
    for _ in range(4):
        still.page.keyboard.down("Enter")
    assert (still.beat, ANSWERS["rnn"] in still.words) == (4, False)
    still.page.keyboard.press("PageDown")
    assert (still.beat, ANSWERS["rnn"] in still.words) == (4, True)


def test_enter_continues_whatever_was_last_touched(still):
    still.open("lstm")
    for touched in "#scrubber", "[name=f]", "#defaults", "#heading", "#beats [aria-current]":
        still.jump(4)
        if touched == "#scrubber":
            still.page.fill(touched, "6")
        else:
            still.click(touched)
        still.page.keyboard.press("Enter")
        assert (still.beat, still.page.is_visible("#answer")) == (4, True), touched

    still.jump(4)
    still.page.focus("#back")
    still.page.keyboard.press("Enter")
    assert still.beat == 3


def test_the_address_keeps_the_beat(still):
    still.open("lstm")
    still.jump(3)
    still.page.reload()
    assert still.beat == 3
    still.jump(7)
    still.click("#onward")
    still.page.wait_for_selector("#title:has-text('Lesson 3')")
    still.jump(2)
    still.page.go_back()
    still.page.wait_for_selector("#title:has-text('Lesson 2')")
    assert still.beat == 7


@pytest.mark.parametrize("height", [600, 844])
def test_on_a_phone_a_question_comes_out_from_under_the_picture(still, height):
    still.page.set_viewport_size({"width": 390, "height": height})
    still.open("lstm/3")
    still.page.select_option("#speed", "4")
    still.page.keyboard.press("k")
    still.page.focus("[name=o]")
    still.page.evaluate("scrollTo(0, document.body.scrollHeight)")
    still.wait(BEAT / 4 + 0.5)
    stage = still.page.locator("#stage").bounding_box()
    for part in "#continue", "#heading", "#text":
        box = still.page.locator(part).bounding_box()
        assert stage["y"] + stage["height"] <= box["y"] <= height - box["height"], part


def test_on_a_phone_the_next_lesson_and_its_continue_are_in_sight(still):
    still.page.set_viewport_size({"width": 360, "height": 560})
    still.open("rglru/6")
    still.click("#onward")
    still.page.wait_for_selector("#title:has-text('Lesson 7')")
    for _ in range(3):
        still.page.keyboard.press("ArrowRight")
    stage, button = (still.page.locator(name).bounding_box() for name in ("#stage", "#continue"))
    assert stage["y"] + stage["height"] < button["y"] < 560 - button["height"]


def test_a_whole_lesson_by_keyboard(still):
    still.open("lstm")
    keys = still.page.keyboard

    def tab_to(selector):
        for _ in range(40):
            keys.press("Tab")
            if still.page.evaluate("s => document.activeElement.matches(s)", selector):
                return
        pytest.fail(f"{selector} can't be reached")

    keys.press("k")
    assert still.is_playing
    for key in "k", "ArrowRight", "ArrowRight", "ArrowLeft":
        keys.press(key)
    assert (still.beat, still.is_playing) == (2, False)
    tab_to("#next")
    for _ in range(3):  # The third lands on Continue.
        keys.press("Enter")
    assert (still.beat, ANSWERS["lstm"] in still.words) == (4, True)
    for _ in range(3):
        keys.press("Space")
    tab_to("[name=f]")
    keys.press("ArrowLeft")
    assert (still.beat, "0.760" in still.words) == (7, True)
    tab_to("#onward")
    keys.press("Enter")
    still.page.wait_for_selector("#title:has-text('Lesson 3')")


def test_with_reduced_motion_the_beats_are_still_frames(still):
    still.open("samu")
    still.click("#play")
    seen = set()
    for _ in range(3 * BEAT):
        seen.add((still.beat, still.picture))
        still.wait(1.2)
    assert sorted(beat for beat, _ in seen) == [1, 2, 3, 4]


def test_presets_and_their_undoing(still):
    still.open("lstm")
    still.jump(7)
    first = still.picture
    still.set(c=-1.5)
    still.click("#presets button:nth-child(1)")
    assert "c: −1.500 → −0.925" in still.words
    assert "h | 0.000" in still.words
    still.click("#presets button:nth-child(2)")
    assert "c: −1.500 → −1.500" in still.words
    assert still.page.input_value("[name=f]") == "1"
    still.click("#defaults")
    assert still.picture == first

    still.open("gru")
    still.jump(4)
    assert not still.page.locator("#presets button").count()
    still.click("#continue")
    still.click("#presets button")
    assert "At 0.800." in still.words


@each_lesson
def test_each_control_changes_the_drawing_at_both_ends_of_its_range(still, lesson):
    still.open(lesson)
    script = """all => all.map(e => [e.name, e.options ? [...e.options].map(o => o.value)
        : [e.min, e.max]])"""
    for name, ends in still.page.eval_on_selector_all("#controls [name]", script):
        still.jump(6 if name in ("heard", "o") else 3 if name == "seed" else 5)
        pictures = set()
        for value in ends:
            still.set(**{name: float(value)})
            pictures.add(still.picture)
        assert len(pictures) == 2, name
        still.click("#defaults")


@pytest.mark.parametrize(("lesson", "beat"), [("lstm", 4), ("samu", 6)])
def test_the_saved_frame_is_valid_svg_that_looks_like_the_frame(moving, tmp_path, lesson, beat):
    moving.open(lesson)
    moving.jump(beat)
    moving.wait(SETTLE / 2)
    with moving.page.expect_download() as download:
        moving.click("#export")
    file = tmp_path / download.value.suggested_filename
    download.value.save_as(file)
    assert file.name == f"{lesson}-beat-{beat}.svg"
    assert ElementTree.parse(file).getroot().tag == "{http://www.w3.org/2000/svg}svg"

    page = moving.page
    page.set_viewport_size({"width": 440, "height": 400})
    page.add_style_tag(
        content="#stage svg {position: fixed; inset: 0; max-height: none; border-radius: 0}"
    )
    shown = imread(io.BytesIO(page.screenshot()))
    page.goto(file.as_uri())
    saved = imread(io.BytesIO(page.screenshot()))
    assert shown.std() > 0.05
    assert (np.abs(saved - shown).max(axis=-1) > 0.25).mean() < 0.001


# The labels that leave the frame, overlap another, or are under 11 pixels high
CRAMPED = """() => {
    const frame = document.querySelector('#stage svg').getBoundingClientRect();
    const scale = frame.width / 440;
    const labels = [...document.querySelectorAll('#stage text')].map(e => {
        const {left, right, top, bottom} = e.getBoundingClientRect();
        const size = scale * e.getAttribute('font-size'), middle = (top + bottom) / 2;
        const words = e.textContent;
        return {words, left, right, size, top: middle - size / 2, bottom: middle + size / 2};
    });
    const meet = (a, b) => a.left < b.right && b.left < a.right
        && a.top < b.bottom && b.top < a.bottom;
    return labels.filter(a => a.size < 11 || a.left < frame.left || a.right > frame.right
        || a.top < frame.top || labels.some(b => a !== b && meet(a, b))).map(a => a.words);
}"""
PLACES = """() => ['back', 'track', 'export', 'controls'].map(id =>
    Math.round(document.getElementById(id).getBoundingClientRect().top + scrollY))"""
MOVE_ALL = """end => document.querySelectorAll('#controls input').forEach(e => {
    e.value = e[end];
    e.dispatchEvent(new Event('input'));
})"""


@each_lesson
def test_every_frame_is_readable_on_a_phone_and_the_transport_stays_put(still, lesson):
    still.page.set_viewport_size({"width": 375, "height": 700})
    still.open(lesson)
    places = still.page.evaluate(PLACES)
    for end in "value", "min", "max":
        still.page.evaluate(MOVE_ALL, end)
        for frame in still.frames():
            assert not still.page.evaluate(CRAMPED), (end, frame)
            assert not re.search("NaN|undefined|Infinity|false", still.picture + still.words)
            assert still.page.evaluate("document.documentElement.scrollWidth") <= 375
            assert still.page.evaluate(PLACES) == places, (end, frame)
