"use strict";
{
  const controls = { w: { label: "Weight w", value: 0.5, min: 0.1, max: 1, step: 0.05 } };

  function compute({ w }) {
    const inputs = [1, 0, 0, -1];
    const statesAt = (weight) => scan(inputs, 0, (h, x) => Math.tanh(x + weight * h));
    const states = statesAt(w),
      weaker = statesAt(w / 2);
    const percentLeft = (hs) => (100 * hs[2]) / hs[0];
    return {
      w,
      inputs,
      states,
      weaker,
      left: percentLeft(states),
      weakerLeft: percentLeft(weaker),
    };
  }

  function beats({ w, inputs, states, left, weakerLeft }) {
    const h = ["0", ...states.map((state) => fixed(state))];
    const step = (t) => `tanh(${short(inputs[t])} + ${short(w)} × ${h[t]})`;
    return [
      {
        heading: "An input, and a carried state",
        text: `A recurrent network reads one input x at a time. All that it knows of the past is its
          state h, which starts at ${h[0]}. Every step multiplies the old state by the same weight, w = ${short(w)}, and adds the input.`,
        working: "new h = tanh(x + w × old h)",
      },
      {
        heading: "The first input leaves a clue",
        text: `The input is ${short(inputs[0])} and there is no past yet. The tanh squeezes the sum to
          between −1 and 1, so the state becomes ${h[1]}. Suppose that we will need this clue later.`,
        working: `${step(0)} = ${h[1]}`,
      },
      {
        heading: "A zero input still changes it",
        text: `The next input says nothing. Yet the state goes through w and the tanh all the same,
          and drops from ${h[1]} to ${h[2]}.`,
        working: `${step(1)} = ${h[2]}`,
      },
      {
        heading: "Will a second zero leave it alone?",
        text: `The state is ${h[2]}, and again the input is zero. Predict the next state: the same,
          smaller or larger?`,
        working: `${step(2)} = ?`,
        answer: {
          text: `No. It shrinks again, to ${h[3]}. This network has no way to skip a step.`,
          working: `${step(2)} = ${h[3]}`,
        },
      },
      {
        heading: "The clue fades",
        text: `After two empty steps, ${fixed(left, 0)}% of the clue is left. With half the weight it
          would be ${fixed(weakerLeft, 0)}%. Move w: even at its largest here, the tanh wears the clue down.`,
        working: `${h[1]} → ${h[2]} → ${h[3]}`,
      },
      {
        heading: "And anything can overwrite it",
        text: `A conflicting input swings the state to ${h[4]}, whether it matters or not. One fixed w
          cannot both keep a clue and let it go. We want that choice made afresh at each step, and a
          number that makes it is called a gate.`,
        working: `${step(3)} = ${h[4]}`,
      },
    ];
  }

  function draw({ w, inputs, states, weaker }, { at, answer }) {
    const { colors, show, turn, box, arrow, line, bar, note, key } = shapes;
    const column = (t) => 128 + 90 * t,
      arrived = [at(2), at(3), answer, at(6)];
    const ZERO = 267,
      UNIT = 78;

    const step = (t) => {
      const x = column(t),
        reach = t === 2 ? at(4) : turn(arrived[t], 0, 2);
      const filled = t === 2 ? answer : turn(arrived[t], 1, 2),
        name = `h${"₁₂₃₄"[t]}`;
      return [
        show(turn(at(1), t, 4), box(x, 42, `x${"₁₂₃₄"[t]}`, short(inputs[t]), colors.input, 60)),
        arrow(
          [
            [x, 64],
            [x, 106],
          ],
          { color: colors.input, amount: reach },
        ),
        arrow(
          [
            [x - 60, 128],
            [x - 30, 128],
          ],
          { color: colors.state, amount: reach },
        ),
        show(reach, note(x - 45, 163, `× ${short(w)}`, { color: colors.state })),
        show((1 - filled) * (0.25 + 0.75 * reach), box(x, 128, name, undefined, colors.state, 60)),
        show(filled, box(x, 128, name, fixed(states[t]), colors.state, 60)),
        show(filled, bar(x - 10 * at(5), ZERO, 24, UNIT * states[t] * filled, colors.state)),
        show(at(5) * filled, bar(x + 15, ZERO, 20, UNIT * weaker[t], colors.other, 0.6)),
      ];
    };

    return [
      note(38, 42, "inputs", { color: colors.input }),
      note(28, ZERO, "state", { color: colors.state }),
      box(38, 128, "h₀", "0", colors.state, 60),
      [1, 0, -1].map((level) => [
        line(
          [
            [76, ZERO - UNIT * level],
            [430, ZERO - UNIT * level],
          ],
          { color: colors.faint, width: 1 },
        ),
        note(68, ZERO - UNIT * level, short(level), { anchor: "end" }),
      ]),
      range(4).map(step),
      show(
        at(5),
        key(100, 296, `w = ${short(w)}`, colors.state),
        key(100, 318, `w = ${short(w / 2)}`, colors.other),
      ),
    ];
  }

  lessons.push({ name: "rnn", title: "A plain RNN", caveat: "", controls, compute, beats, draw });
}
