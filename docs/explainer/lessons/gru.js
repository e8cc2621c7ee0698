"use strict";
{
  const signed = { min: -1, max: 1, step: 0.1 },
    share = { min: 0, max: 1, step: 0.05 };
  const controls = {
    x: { label: "Input x", value: 0.2, ...signed },
    h: { label: "Old state h", value: 0.8, ...signed },
    r: { label: "Reset gate r", value: 0.5, ...share },
    z: { label: "Update gate z", value: 0.75, ...share },
  };

  function compute({ x, h, r, z }) {
    const seen = r * h,
      candidate = Math.tanh(x + seen),
      kept = z * h,
      taken = (1 - z) * candidate;
    return { x, h, r, z, seen, candidate, kept, taken, state: kept + taken };
  }

  function beats({ x, h, r, z, seen, candidate, state }) {
    const blend = `${short(z)} × ${operand(short(h))} + ${short(1 - z)} × ${operand(fixed(candidate))}`;
    return [
      {
        heading: "One state, two gates",
        text: `A GRU, a gated recurrent unit, has no separate memory. Its one state, now ${short(h)}, is both what it remembers
          and what it shows. Each step proposes a candidate, and then decides how far to move to it.`,
        working: "new h = z × h + (1 − z) × candidate",
      },
      {
        heading: "The reset gate touches only the candidate",
        text: `It sets how much of the past the proposal may see: here, ${fixed(seen)}. The copy of h
          on the upper path is not reset.`,
        working: `r × h = ${short(r)} × ${operand(short(h))} = ${fixed(seen)}`,
      },
      {
        heading: "The candidate",
        text: `Add the input and squeeze the sum, as a plain RNN does. The result, ${fixed(candidate)},
          is only a proposal.`,
        working: `tanh(${short(x)} + ${operand(fixed(seen))}) = ${fixed(candidate)}`,
      },
      {
        heading: "What is the new state?",
        text: `The update gate is ${short(z)}. The old state is ${short(h)}, and the candidate is
          ${fixed(candidate)}. Where does the state land?`,
        working: "new h = ?",
        answer: {
          text: `At ${fixed(state)}. Now try r = 0 with z = 1. A full reset sounds as if it should erase
            the state. Does it?`,
          working: `${blend} = ${fixed(state)}`,
          presets: [["Try r = 0, z = 1", { r: 0, z: 1 }]],
        },
      },
      {
        heading: "A blend",
        text: `The two shares add up to 1, so the new state lies between the old one and the
          candidate. To write more is to keep less. At z = 1 the state is copied, whatever the reset
          gate does.`,
        working: `${blend} = ${fixed(state)}`,
        presets: [
          ["Try r = 0, z = 1", { r: 0, z: 1 }],
          ["Try z = 0", { z: 0 }],
        ],
      },
      {
        heading: "Three maps against four",
        text: `Each gate and each candidate needs a learned affine map: weights W for x, weights U for h, and a bias b. A GRU has three
          and an LSTM four, so at equal width the GRU is smaller. That settles nothing about accuracy
          or speed: measure both on your own task.`,
        working: "each map: W x + U h + b",
      },
    ];
  }

  function drawMaps(amount) {
    const { colors, show, turn, plate, text } = shapes;
    const cells = {
      GRU: ["candidate", "reset gate", "update gate"],
      LSTM: ["candidate", "forget gate", "input gate", "output gate"],
    };
    return Object.entries(cells).map(([name, maps], column) => {
      const x = 120 + 200 * column;
      const map = (label, row) => {
        const color = row ? colors.gate : colors.input,
          y = 108 + 62 * row;
        return show(
          turn(amount, row, 4),
          plate(x, y, 160, 50, color),
          text(x, y, label, { color, size: 17 }),
        );
      };
      return [text(x, 48, `${name}: ${maps.length} maps`, { size: 19, bold: true }), maps.map(map)];
    });
  }

  function drawBlend({ h, candidate, state }, amount) {
    const { colors, line, dot, ring, note } = shapes;
    const Y = 310,
      place = (value) => [220 + 175 * value, Y];
    return [
      line([place(-1), place(1)], { color: colors.faint }),
      [-1, 1].map((end) => note(220 + 198 * end, Y, short(end))),
      line([place(h), place(candidate)], { width: 4 }),
      dot(place(candidate), colors.input, 6),
      dot(place(h), colors.state, 6),
      ring(place(mix(h, state, amount)), colors.other, 9),
      [
        ["old h", colors.state],
        ["candidate", colors.input],
        ["new h", colors.other],
      ].map(([name, color], index) => [
        (index < 2 ? dot : ring)([70 + 116 * index, 342], color, 6),
        note(82 + 116 * index, 342, name, { color, anchor: "start" }),
      ]),
    ];
  }

  function draw(numbers, { beat, at, answer }) {
    if (beat === 6) return drawMaps(at(6));
    const { colors, show, awaited, box, gate, arrow, operation, text } = shapes;
    const { x, h, r, z, seen, candidate, kept, taken, state } = numbers;
    const [old, input, steer] = [colors.state, colors.input, colors.gate].map((color) => ({
      color,
    }));
    return [
      show(at(1), box(mix(10, 50, at(1)), 100, "old h", short(h), colors.state)),
      awaited(
        at(2),
        arrow(
          [
            [50, 122],
            [50, 177],
          ],
          old,
        ),
        operation(50, 190, "×"),
        gate(50, 262, "reset r", r),
        arrow(
          [
            [50, 240],
            [50, 203],
          ],
          steer,
        ),
        arrow(
          [
            [63, 190],
            [129, 190],
          ],
          old,
        ),
      ),
      show(at(2), text(95, 175, fixed(seen), { ...old, bold: true })),

      awaited(
        at(3),
        operation(142, 190, "+"),
        box(142, 262, "input x", short(x), colors.input),
        arrow(
          [
            [142, 240],
            [142, 203],
          ],
          input,
        ),
        arrow(
          [
            [155, 190],
            [202, 190],
          ],
          input,
        ),
        text(177, 175, "tanh", { size: 14 }),
      ),
      show(1 - at(3), awaited(0, box(240, 190, "candidate", undefined, colors.input, 76))),
      show(at(3), box(240, 190, "candidate", fixed(candidate), colors.input, 76)),

      awaited(
        at(4),
        arrow(
          [
            [84, 100],
            [177, 100],
          ],
          old,
        ),
        operation(190, 100, "×"),
        gate(190, 32, "update z", z),
        arrow(
          [
            [190, 54],
            [190, 87],
          ],
          steer,
        ),
        arrow(
          [
            [203, 100],
            [305, 100],
          ],
          old,
        ),
        arrow(
          [
            [278, 190],
            [305, 190],
          ],
          input,
        ),
        operation(318, 190, "×"),
        gate(318, 262, "1 − z", 1 - z),
        arrow(
          [
            [318, 240],
            [318, 203],
          ],
          steer,
        ),
        arrow(
          [
            [318, 177],
            [318, 113],
          ],
          input,
        ),
        operation(318, 100, "+"),
        arrow(
          [
            [331, 100],
            [362, 100],
          ],
          old,
        ),
      ),
      show(1 - answer, box(396, 100, "new h", undefined, colors.other)),
      show(
        answer,
        text(252, 85, fixed(kept), { ...old, bold: true }),
        text(326, 148, fixed(taken), { ...input, bold: true, anchor: "start" }),
        box(396, 100, "new h", fixed(state), colors.other),
      ),
      show(3 * at(5), drawBlend(numbers, at(5))),
    ];
  }

  const caveat =
    "The weights are 1, with no bias. Some texts swap z and 1 − z, or apply the reset after the matrix.";
  lessons.push({ name: "gru", title: "GRU", caveat, controls, compute, beats, draw });
}
