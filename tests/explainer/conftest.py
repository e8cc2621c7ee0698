"""The explainer in a real browser, opened from its file, on a clock that the tests wind."""

import os
import shutil
from pathlib import Path

import pytest

INDEX = Path(__file__).parents[2] / "docs" / "explainer" / "index.html"


class Explainer:
    def __init__(self, page):
        self.page = page

    def open(self, lesson):
        self.page.goto("about:blank")
        self.page.goto(f"{INDEX.as_uri()}#{lesson}")

    def each_lesson(self):
        """Opens them in turn, in one page."""
        self.open("")
        for number, name in enumerate(self.page.evaluate("lessons.map(({name}) => name)"), 1):
            self.page.evaluate("name => location.hash = name", name)
            self.page.wait_for_selector(f"#title:has-text('Lesson {number}')")
            yield name

    def wait(self, seconds):
        self.page.clock.run_for(round(1000 * seconds))

    def click(self, selector):
        """With the mouse. Playwright's own wait for a steady layout would need the clock."""
        self.page.locator(selector).evaluate("e => e.scrollIntoView({block: 'end'})")
        self.page.click(selector, force=True)

    def jump(self, beat):
        self.click(f"#beats button:nth-child({beat})")

    def set(self, **values):
        for name, value in values.items():
            control = self.page.locator(f"#controls [name={name}]")
            is_list = control.evaluate("e => e.matches('select')")
            (control.select_option if is_list else control.fill)(f"{value:g}")

    def frames(self):
        """Stops at each beat in turn, and at the fourth both before and after its answer."""
        press = "selector => document.querySelector(selector).click()"  # Quicker than the mouse
        for beat in range(1, self.beats + 1):
            self.page.evaluate(press, f"#beats button:nth-child({beat})")
            yield beat
            if beat == 4:
                self.page.evaluate(press, "#continue")
                yield "answer"

    @property
    def beats(self):
        return self.page.locator("#beats button").count()

    @property
    def beat(self):
        return int(self.page.inner_text("#beats [aria-current]")[0])

    @property
    def picture(self):
        return self.page.inner_html("#stage")

    @property
    def words(self):
        """All the text of the drawing and the story, hidden or not."""
        script = "all => all.map(e => e.textContent).join(' | ')"
        return self.page.eval_on_selector_all("#stage :is(text, title), #story", script)

    @property
    def is_playing(self):
        return self.page.text_content("#play") == "Pause"


@pytest.fixture(scope="module")
def browser(request):
    """For one module, since Playwright holds the thread's event loop, which Orbax needs too."""
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        give_up = pytest.fail if request.config.option.require_browser else pytest.skip
        give_up("no Chromium, so the explainer is not tested: install it, or set CHROMIUM to one")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def moving(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 900}, offline=True)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("file:") or faults.append(request))
    page.clock.install(time=0)
    page.clock.pause_at(1000)
    # Ten frames a second show the same as sixty, and take a sixth of the time.
    page.add_init_script("window.requestAnimationFrame = draw => setTimeout(draw, 100)")
    yield Explainer(page)
    context.close()
    assert not faults


@pytest.fixture
def still(moving):
    moving.page.emulate_media(reduced_motion="reduce")
    return moving
