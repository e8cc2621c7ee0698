"use strict";
{
  const ENDINGS = new Map([
      [1, "muddy"],
      [-1, "greedy"],
    ]),
    BANK = 1;
  const controls = {
    ending: { label: "Last word", value: 1, options: [...ENDINGS], from: 2 },
    w: { label: "Weight w", value: 0.5, min: 0.3, max: 1, step: 0.05 },
    heard: { label: "Words so far", value: 3, min: 2, max: 5, step: 1, from: 6 },
  };

  function compute({ ending, w, heard }) {
    const words = ["The", "bank", "was", "too", ENDINGS.get(ending)],
      inputs = [0, 0, 0, 0, ending];
    const read = (xs) => scan(xs, 0, (h, x) => Math.tanh(x + w * h));
    const asComputed = read([...inputs].reverse());
    const backward = [...asComputed].reverse();
    return {
      w,
      heard,
      words,
      inputs,
      forward: read(inputs),
      asComputed,
      backward,
      isLive: heard < words.length,
    };
  }

  function beats({ w, heard, words, forward, asComputed, backward, isLive }) {
    const live = `Live, the ending has not been said, so these backward states do not exist yet. Move
      “Words so far” to the end to get them back.`;
    const whole =
      "Only now, after the last word, do the backward states exist. A live system would have had to wait.";
    const pair = `[${fixed(forward[BANK])}, ${fixed(backward[BANK])}]`;
    return [
      {
        heading: "An unfinished sentence",
        text: `Is this the bank of a river, or one that lends money? Only the last word will tell:
          “muddy” or “greedy”. We give those the inputs 1 and −1, and every other word 0.`,
        working: "“The bank was too …”",
      },
      {
        heading: "The forward pass is blind to the ending",
        text: `Reading from the left, the state at “bank” is ${fixed(forward[BANK])}. Change the last
          word, and it stays there. The clue comes too late.`,
        working: `new h = tanh(x + ${short(w)} × old h)`,
      },
      {
        heading: "A second RNN reads backwards",
        text: `It has weights of its own, equal here, and it too starts from zero. It meets
          “${words.at(-1)}” first, and carries that clue towards the start. Its states are listed in the
          order that it makes them.`,
        working: asComputed.map((state) => fixed(state)).join(", "),
      },
      {
        heading: "Which backward state goes with “bank”?",
        text: `“Bank” has the second forward state. Does it take the second backward state too, or
          another?`,
        working: `“bank”: [${fixed(forward[BANK])}, ?]`,
        answer: {
          text: `The fourth, ${fixed(backward[BANK])}: the one made on reading “bank”. Flip the list, so
            that each state sits under its own word.`,
          working: `“bank”: ${pair}`,
        },
      },
      {
        heading: "Join them at the same position",
        text: `Each word gets both of its states, side by side, so a state of H numbers each way gives 2H features. Now
          “bank” has a sign that follows the ending. Change the last word, and watch it.`,
        working: `“bank”: ${pair}`,
      },
      {
        heading: "It needs the whole sequence",
        text: `${isLive ? live : whole} And never train a next-word predictor this way:
          its backward states have read the very word that it must predict. That is leakage.`,
        working: isLive
          ? `after ${heard} words: “bank”: [${fixed(forward[BANK])}, not yet]`
          : `“bank”: ${pair}`,
      },
    ];
  }

  function draw(
    { heard, words, inputs, forward, asComputed, backward, isLive },
    { beat, at, answer },
  ) {
    const { colors, show, turn, plate, text, note, arrow, box } = shapes;
    const count = words.length,
      column = (t) => 48 + 86 * t;
    const gone = isLive ? at(6) : 0,
      present = (t) => (t < heard ? 1 : 1 - gone);
    const title = (y, words, color) => note(14, y, words, { color, anchor: "start" });

    const word = (t) => {
      const isKnown = t < count - 1 ? present(t) : at(2) * present(t),
        isBank = t === BANK;
      const reading = beat === 3 && at(3) < 1 && Math.floor(at(3) * count) === count - 1 - t;
      return [
        plate(column(t), 36, 76, 48, reading ? colors.other : colors.input, {
          dashed: isKnown < 1,
          tint: isBank || reading ? 0.25 : 0.05,
        }),
        show(
          isKnown,
          text(column(t), 26, words[t], { size: 17, bold: isBank }),
          note(column(t), 47, `x = ${short(inputs[t])}`),
        ),
        show(1 - isKnown, text(column(t), 36, "…")),
      ];
    };

    const forwardState = (t) =>
      show(
        turn(at(2), t, count) * present(t),
        plate(column(t), 112, 62, 32, colors.state),
        text(column(t), 112, fixed(forward[t]), { bold: true }),
        t > 0 &&
          arrow(
            [
              [column(t) - 55, 112],
              [column(t) - 31, 112],
            ],
            { color: colors.state },
          ),
      );

    const backwardState = (index) => {
      const x = mix(column(index), column(count - 1 - index), answer);
      const y = 194 + 24 * index * Math.sin(Math.PI * answer); // Each takes a lane of its own.
      const side = answer < 0.5 ? -1 : 1,
        isSettled = answer === 0 || answer === 1;
      return show(
        turn(at(3), index, count) * (1 - gone),
        plate(x, y, 62, 44, colors.paper, { tint: 1 }),
        box(
          x,
          y,
          ["1st", "2nd", "3rd", "4th", "5th"][index],
          fixed(asComputed[index]),
          colors.other,
          62,
        ),
        index > 0 &&
          isSettled &&
          arrow(
            [
              [x + 55 * side, y],
              [x + 31 * side, y],
            ],
            { color: colors.other },
          ),
      );
    };

    const output = (t) =>
      show(
        (t === BANK ? at(4) : turn(at(5), t, count)) * present(t),
        plate(column(t), 298, 68, 58, colors.ink, { tint: t === BANK ? 0.12 : 0.02 }),
        text(column(t), 285, fixed(forward[t]), { color: colors.state, bold: true }),
        show(1 - answer, text(column(t), 311, "?", { color: colors.other, bold: true })),
        show(
          answer - gone,
          text(column(t), 311, fixed(backward[t]), { color: colors.other, bold: true }),
        ),
        show(gone, note(column(t), 311, "not yet")),
      );

    return [
      range(count).map((t) => [word(t), forwardState(t), backwardState(t), output(t)]),
      beat === 1 &&
        [...ENDINGS].map(([x, ending], index) =>
          show(
            turn(at(1), index, 2),
            text(
              220,
              150 + 84 * index,
              `… ${ending}: ${index ? "a bank that lends" : "a river's bank"}`,
              { size: 20 },
            ),
            note(220, 177 + 84 * index, `x = ${short(x)}`, { color: colors.input }),
          ),
        ),
      show(5 * at(2), title(82, "forward", colors.state)),
      show(
        5 * at(3),
        title(
          157,
          answer < 1 ? "backward, in the order made" : "backward, by position",
          colors.other,
        ),
      ),
      show(
        gone,
        note(220, 194, "nothing to start from, until the sentence ends", { color: colors.other }),
      ),
      show(at(4), title(254, "output", colors.ink)),
    ];
  }

  lessons.push({
    name: "directions",
    title: "Both directions",
    caveat: "",
    controls,
    compute,
    beats,
    draw,
  });
}
