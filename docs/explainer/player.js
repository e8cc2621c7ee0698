// Joins a lesson, its timeline and its controls to the page.
"use strict";

const player = (() => {
  const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((e) => [e.id, e]));
  const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");
  const LONGEST_FRAME = 0.25; // Seconds. A tab that was hidden picks up where it was.
  let lesson, timeline, values, numbers, picture, offered, addressedBeat, lastFrame;

  function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  /** Only on a change, or a screen reader would repeat it in every frame. */
  function say(element, words = "") {
    if (element.textContent !== words) element.textContent = words;
  }

  const acting = (action) => (event) => {
    action(event);
    render();
  };

  function open() {
    const [wanted, beat] = location.hash.slice(1).split("/");
    lesson = lessons.find(({ name }) => name === wanted) ?? lessons[0];
    const index = lessons.indexOf(lesson),
      following = lessons[index + 1];
    page.controls.replaceChildren(...Object.entries(lesson.controls).map(controlRow));
    setValues(defaults());
    const beats = lesson.beats(numbers);
    timeline = new Timeline(beats.length, parseInt(beat, 10) || 1);
    addressedBeat = timeline.beat;
    page.beats.replaceChildren(...beats.map(beatButton));
    page.scrubber.max = beats.length;
    say(page.title, `Lesson ${index + 1}: ${lesson.title}`);
    document.title = `${lesson.title}: from a plain RNN to SAMU`;
    say(page.caveat, lesson.caveat);
    say(
      page.onward,
      following
        ? `Next lesson: ${following.title}`
        : "Which cell should you use? Read docs/choosing-a-cell.md.",
    );
    page.onward.href = following ? `#${following.name}` : "../choosing-a-cell.md";
    markCurrent(page.lessons, index, "page");
    reserveStory();
    render();
  }

  /** Room for the lesson's longest caption, so that what lies below stays put between beats. */
  function reserveStory() {
    const beats = lesson.beats(numbers),
      copy = page.story.cloneNode(true);
    const part = (id) => copy.querySelector(`#${id}`);
    const height = ({ heading, text, answer, presets = answer?.presets ?? [] }, index) => {
      say(part("heading"), heading);
      say(part("text"), text);
      say(part("answer"), answer?.text);
      part("presets").replaceChildren(...presets.map(presetButton));
      part("onward").hidden = index < beats.length - 1;
      return copy.offsetHeight;
    };
    copy.style.cssText = "align-self: start; visibility: hidden";
    page.story.after(copy);
    page.story.style.minHeight = `${Math.max(...beats.map(height)) + 1}px`;
    copy.remove();
  }

  const defaults = () =>
    Object.fromEntries(Object.entries(lesson.controls).map(([key, { value }]) => [key, value]));

  function setValues(changes) {
    values = { ...values, ...changes };
    numbers = lesson.compute(values);
    for (const input of page.controls.querySelectorAll("[name]")) {
      input.value = values[input.name];
      if (input.type === "range") say(input.nextSibling, short(values[input.name]));
    }
  }

  function controlRow([name, { label, options, min, max, step, from = 1 }]) {
    const oninput = acting(({ target }) => setValues({ [name]: Number(target.value) }));
    const parts = options
      ? [
          make(
            "select",
            { name, oninput },
            ...options.map(([value, words]) => new Option(words, value)),
          ),
        ]
      : [
          make("input", { type: "range", name, min, max, step, oninput }),
          make("output", { ariaHidden: "true" }),
        ];
    const row = make("label", { className: "control" }, label, ...parts);
    row.dataset.from = from;
    return row;
  }

  function beatButton(_, index) {
    const beat = index + 1,
      isQuestion = beat === Timeline.QUESTION;
    const ariaLabel = `Beat ${beat}${isQuestion ? ", a question" : ""}`;
    const onclick = acting(() => timeline.jump(beat));
    return make("button", { ariaLabel, onclick }, isQuestion ? `${beat} ?` : `${beat}`);
  }

  function markCurrent(parent, current, kind) {
    [...parent.children].forEach(
      (child, index) => (child.ariaCurrent = index === current ? kind : null),
    );
  }

  function render() {
    const beat = lesson.beats(numbers)[timeline.beat - 1];
    const answer = timeline.isAnswered ? beat.answer : undefined;
    const isArriving = timeline.isArriving && !reducedMotion.matches;
    const finished = lesson.draw(numbers, timeline.moment(true));
    const drawing = isArriving ? lesson.draw(numbers, timeline.moment(false)) : finished;
    const soFar = captions.withholding(drawing, finished);
    const working = soFar((answer ?? beat).working);
    const drawn = shapes.frame(`${lesson.title}: ${beat.heading}`, working, drawing);
    if (drawn !== picture) page.stage.innerHTML = picture = drawn;
    // A screen reader waits for the whole caption.
    page.words.ariaBusy = isArriving;
    say(page.heading, beat.heading);
    say(page.text, soFar(beat.text));
    say(page.answer, soFar(answer?.text));
    say(page.working, working);
    renderPresets((answer ?? beat).presets ?? []);
    renderTransport();
    renderAddress();
    for (const row of page.controls.children) row.hidden = timeline.beat < Number(row.dataset.from);
    if (timeline.isMoving && lastFrame === undefined) {
      lastFrame = performance.now();
      requestAnimationFrame(onFrame);
    }
  }

  const presetButton = ([label, changes]) =>
    make("button", { onclick: acting(() => setValues(changes)) }, label);

  function renderPresets(presets) {
    if (offered === (offered = JSON.stringify(presets))) return;
    page.presets.replaceChildren(...presets.map(presetButton));
  }

  /** In place, so that the browser's Back goes by lessons and not by beats. */
  function renderAddress() {
    if (addressedBeat === timeline.beat) return;
    addressedBeat = timeline.beat;
    history.replaceState(null, "", `#${lesson.name}/${addressedBeat}`);
  }

  function renderTransport() {
    const { beat, beats, isAsking } = timeline,
      hasJustAsked = isAsking && page.continue.hidden;
    say(page.play, timeline.isPlaying ? "Pause" : "Play");
    // Not `disabled`, which would drop the keyboard's focus.
    page.next.ariaDisabled = isAsking || beat === beats;
    page.back.ariaDisabled = beat === 1;
    page.continue.hidden = !isAsking;
    page.play.hidden = isAsking;
    page.onward.hidden = beat < beats;
    page.story.classList.toggle("asking", beat === Timeline.QUESTION);
    page.scrubber.step = reducedMotion.matches ? 1 : 0.01;
    page.scrubber.value = reducedMotion.matches ? beat : timeline.position;
    page.scrubber.ariaValueText = `Beat ${beat} of ${beats}`;
    markCurrent(page.beats, beat - 1, "step");
    if (hasJustAsked) presentQuestion();
  }

  function presentQuestion() {
    // A slider that is in use keeps the focus.
    if (!document.activeElement.matches("input, select"))
      page.continue.focus({ preventScroll: true });
    for (const part of [page.words, page.continue]) part.scrollIntoView({ block: "nearest" });
  }

  function onFrame() {
    const seconds = Math.min(LONGEST_FRAME, (performance.now() - lastFrame) / 1000);
    lastFrame = undefined;
    if (timeline.isMoving) timeline.advance(seconds * Number(page.speed.value));
    render();
  }

  function exportFrame() {
    const href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(picture)}`;
    const beat = `${timeline.beat}${page.answer.textContent ? "-answer" : ""}`;
    make("a", { href, download: `${lesson.name}-beat-${beat}.svg` }).click();
  }

  function onKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.repeat && event.key === "Enter") event.preventDefault(); // Or it would run through Continue.
    // A button or a link keeps its own Enter.
    const isEnterFree = !event.repeat && !event.target.matches("a, button:not(#next)");
    const enter = timeline.isAsking && isEnterFree ? { Enter: page.continue } : {};
    const arrows = event.target.matches("input, select")
      ? {}
      : { ArrowLeft: page.back, ArrowRight: page.next };
    const clicker = {
      PageUp: page.back,
      PageDown: timeline.isAsking && !event.repeat ? page.continue : page.next,
    };
    const button = { ...enter, ...arrows, ...clicker, k: page.play, K: page.play }[event.key];
    if (!button) return;
    event.preventDefault();
    button.click();
  }

  page.back.onclick = acting(() => timeline.back());
  page.play.onclick = acting(() => timeline.toggle());
  page.next.onclick = acting(() => timeline.next());
  page.replay.onclick = acting(() => timeline.replay());
  page.scrubber.oninput = acting(() => timeline.scrub(Number(page.scrubber.value)));
  page.defaults.onclick = acting(() => setValues(defaults()));
  page.export.onclick = exportFrame;
  page.continue.onclick = () => {
    timeline.reveal();
    render();
    (timeline.isPlaying ? page.play : page.next).focus({ preventScroll: true });
    page.words.scrollIntoView({ block: "nearest" });
    page.answer.scrollIntoView({ block: "nearest" });
  };
  page.lessons.append(
    ...lessons.map(({ name, title }, index) => {
      const link = { href: `#${name}`, ariaLabel: `Lesson ${index + 1}: ${title}` };
      return make("a", link, `${index + 1}`, make("span", {}, `. ${title}`));
    }),
  );
  addEventListener("keydown", onKey);
  addEventListener("click", ({ target, detail: clicks }) => {
    // Or Enter would press the clicked button again.
    if (timeline.isAsking && clicks && target.matches("button"))
      page.continue.focus({ preventScroll: true });
  });
  addEventListener("resize", reserveStory);
  addEventListener("hashchange", () => {
    page.title.focus({ preventScroll: true });
    scrollTo(0, 0);
    open();
  });
  reducedMotion.addEventListener("change", render);
  open();

  return { numbers: () => numbers };
})();
