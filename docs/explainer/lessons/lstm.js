"use strict";
{
  const share = { min: 0, max: 1, step: 0.05 };
  const controls = {
    c: { label: "Old memory c", value: 0.8, min: -2, max: 2, step: 0.1 },
    f: { label: "Forget gate f", value: 0.75, ...share },
    g: { label: "Candidate g", value: 0.4, min: -0.9, max: 0.9, step: 0.1 },
    i: { label: "Input gate i", value: 0.5, ...share },
    o: { label: "Output gate o", value: 0.9, ...share },
  };

  function compute({ c, f, g, i, o }) {
    const kept = f * c,
      written = i * g,
      memory = kept + written,
      writes = 10;
    const squeezed = Math.tanh(memory),
      piledUp = c + writes * written;
    // Under one candidate, c may stand still by chance. Under both signs, only f = 1, i = 0 holds it.
    const flipping = range(8).map((t) => (t % 2 ? -g : g));
    const course = [c, ...scan(flipping, c, (old, candidate) => f * old + i * candidate)];
    const h = o * squeezed;
    return { c, f, g, i, o, kept, written, memory, squeezed, h, writes, piledUp, course };
  }

  function beats({ c, f, g, i, o, kept, written, memory, squeezed, h, writes, piledUp, course }) {
    const added = `${fixed(kept)} + ${operand(fixed(written))}`;
    const isUnmoved = fixed(memory) === fixed(c) && written !== 0;
    const coincidence = isUnmoved
      ? ": by chance, the write just makes up for what was forgotten"
      : "";
    const piling =
      written === 0
        ? `This step writes nothing, so with f = 1 it would stay at ${short(c)}; any other write would pile up.`
        : `With f = 1, ${writes} writes like this one would take it from ${short(c)} to
          ${short(piledUp)}${Math.abs(piledUp) > 1 ? "" : ", and more would take it further"}.`;
    const output = `h = ${short(o)} × tanh(${fixed(memory)}) = ${fixed(h)}`;
    return [
      {
        heading: "Two states",
        text: `An LSTM, a long short-term memory, carries a memory c, now ${short(c)}, and shows the world a separate state h.
          Three gates, each from 0 to 1, decide what happens to them. A real LSTM computes its gates
          from the input and the last h. Here you set them.`,
        working: "c is what it remembers; h is what it shows",
      },
      {
        heading: "The forget gate keeps a share",
        text: `Despite its name, f is the share that stays. At ${short(f)}, it keeps ${fixed(kept)} of
          the memory's ${short(c)}.`,
        working: `f × c = ${short(f)} × ${operand(short(c))} = ${fixed(kept)}`,
      },
      {
        heading: "The input gate scales a proposal",
        text: `The candidate g is what this step would like to add. Unlike a gate it has a sign, so
          it can push the memory either way. The input gate lets ${fixed(written)} of it through.`,
        working: `i × g = ${short(i)} × ${operand(short(g))} = ${fixed(written)}`,
      },
      {
        heading: "What is the new c?",
        text: `Predict it. Then suppose that the output gate is shut, at 0. What would that do to c,
          and what to h?`,
        working: "new c = ?",
        answer: {
          text: `The new c is ${fixed(memory)}${coincidence}. With the output gate shut, h is zero, and c is just the same.`,
          working: `new c = ${added} = ${fixed(memory)}`,
          presets: [["Try o = 0", { o: 0 }]],
        },
      },
      {
        heading: "The memory is a sum",
        text: `Nothing squeezes c on its way along the top, so it is not held between −1 and 1.
          ${piling}`,
        working: `with f = 1: ${short(c)} + ${writes} × ${operand(fixed(written))} = ${short(piledUp)}`,
      },
      {
        heading: "The output gate shows a share",
        text: `Only the copy that goes out is squeezed, to ${fixed(squeezed)}. The output gate then
          scales it, and h is ${fixed(h)}.`,
        working: output,
      },
      {
        heading: "Hide it, then hold it",
        text: `Try o = 0: h vanishes, and c is safe. Now let the steps go on, with a candidate
          that flips its sign each time. Try f = 1 with i = 0: c lies flat, whatever the candidate. That is the skipped step that the plain RNN lacked.`,
        working: `c: ${course
          .slice(0, 4)
          .map((value) => fixed(value))
          .join(" → ")} → …`,
        presets: [
          ["Try o = 0", { o: 0 }],
          ["Try f = 1, i = 0", { f: 1, i: 0, o: controls.o.value }],
        ],
      },
    ];
  }

  function drawCourse(course, amount) {
    const { colors, chart, show, turn, dot, note } = shapes,
      steps = course.length - 1;
    const [low, high] = [Math.min(...course), Math.max(...course)];
    const plot = chart([66, 320, 280, 354], [0, steps], [low - 0.05, high + 0.05]);
    const label = (x, t, anchor) =>
      note(x, 337, fixed(course[t]), { color: colors.state, anchor, bold: true });
    return [
      show(5 * amount, note(173, 308, `c over ${steps} steps, as g flips`), label(58, 0, "end")),
      plot.curve(course, { color: colors.state, amount }),
      course.map((c, t) => show(turn(amount, t, steps + 1), dot(plot.at(t, c), colors.state, 3))),
      show(turn(amount, steps, steps + 1), label(288, steps, "start")),
    ];
  }

  function draw(numbers, { beat, at, answer }) {
    const { c, f, g, i, o, kept, written, memory, squeezed, h, course } = numbers;
    const { colors, show, awaited, turn, box, gate, arrow, line, operation, plate, text, note } =
      shapes;
    const [state, input, steer] = [colors.state, colors.input, colors.gate].map((color) => ({
      color,
    }));
    const highlight = (...ends) => show(0.3, line(ends, { ...state, width: 12, amount: at(beat) }));
    return [
      beat === 5 && highlight([80, 108], [358, 108]),
      beat === 6 && highlight([392, 130], [392, 298]),
      beat === 7 && drawCourse(course, at(7)),
      show(at(1), box(mix(6, 46, at(1)), 108, "old c", short(c), colors.state)),
      awaited(
        at(2),
        gate(146, 36, "forget f", f),
        arrow(
          [
            [146, 58],
            [146, 95],
          ],
          steer,
        ),
        arrow(
          [
            [80, 108],
            [133, 108],
          ],
          state,
        ),
        operation(146, 108, "×"),
        arrow(
          [
            [159, 108],
            [249, 108],
          ],
          state,
        ),
      ),
      show(at(2), text(mix(100, 202, at(2)), 92, fixed(kept), { ...state, bold: true })),

      awaited(
        at(3),
        box(52, 200, "candidate g", short(g), colors.input, 88),
        arrow(
          [
            [96, 200],
            [133, 200],
          ],
          input,
        ),
        operation(146, 200, "×"),
        gate(146, 272, "input i", i),
        arrow(
          [
            [146, 250],
            [146, 213],
          ],
          steer,
        ),
        arrow(
          [
            [159, 200],
            [262, 200],
            [262, 121],
          ],
          input,
        ),
      ),
      show(at(3), text(mix(120, 208, at(3)), 186, fixed(written), { ...input, bold: true })),

      awaited(
        at(4),
        operation(262, 108, "+"),
        arrow(
          [
            [275, 108],
            [358, 108],
          ],
          state,
        ),
      ),
      show(1 - answer, box(392, 108, "new c", undefined, colors.state)),
      show(answer, box(392, 108, "new c", fixed(memory), colors.state)),

      awaited(
        at(4),
        arrow(
          [
            [392, 130],
            [392, 156],
          ],
          state,
        ),
        plate(392, 170, 52, 28, colors.ink),
        text(392, 170, "tanh"),
        arrow(
          [
            [392, 184],
            [392, 239],
          ],
          state,
        ),
        operation(392, 252, "×"),
        gate(292, 252, "output o", o),
        arrow(
          [
            [334, 252],
            [379, 252],
          ],
          steer,
        ),
        arrow(
          [
            [392, 265],
            [392, 298],
          ],
          state,
        ),
      ),
      show(at(6), text(384, 208, fixed(squeezed), { ...state, bold: true, anchor: "end" })),
      show(1 - answer, box(392, 320, "h", undefined, colors.other)),
      show(answer, box(392, 320, "h", fixed(h), colors.other)),
      beat === 1 &&
        show(
          at(1),
          note(392, 70, "remembered", state),
          note(350, 320, "shown", { color: colors.other, anchor: "end" }),
        ),
    ];
  }

  const caveat =
    "It is one coordinate, with no peepholes: the gates don't read c. A real gate nears 0 and 1, but never reaches them.";
  lessons.push({ name: "lstm", title: "LSTM", caveat, controls, compute, beats, draw });
}
