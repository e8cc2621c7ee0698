"use strict";
{
  const SHOWN_STEPS = 10,
    LENGTHS = [3, 4];
  const steering = { min: -0.5, max: 0.5, step: 0.05 };
  const controls = {
    nu: { label: "Decay rate ν", value: 0.08, min: 0.02, max: 0.2, step: 0.01 },
    theta: { label: "Turn θ", value: 0.3, min: 0.1, max: 0.5, step: 0.05 },
    eta: { label: "Control η", value: 0.5, ...steering, from: 3 },
    delta: { label: "Control δ", value: 0.2, ...steering, from: 3 },
    laterEta: { label: "Later η", value: -0.5, ...steering, from: 4 },
    laterDelta: { label: "Later δ", value: 0.05, ...steering, from: 4 },
  };

  // A complex number is [real, imaginary].
  const plus = ([a, b], [c, d]) => [a + c, b + d];
  const times = ([a, b], [c, d]) => [a * c - b * d, a * d + b * c];
  const polar = (radius, angle) => [radius * Math.cos(angle), radius * Math.sin(angle)];

  const inputGain = (nu) => Math.sqrt(-Math.expm1(-2 * nu));

  /** The states of one mode, from `start` on, a token at a time. */
  function walk({ nu, theta }, tokens, start = [1, 0]) {
    const step = (z, { eta, delta, w = 0 }) =>
      plus(times(polar(Math.exp(-nu * Math.exp(eta)), theta + delta), z), [inputGain(nu) * w, 0]);
    return [start, ...scan(tokens, start, step)];
  }

  const summarize = (mode, tokens) => ({
    C: tokens.length,
    G: sum(tokens.map(({ eta }) => Math.exp(eta))),
    D: sum(tokens.map(({ delta }) => delta)),
    q: walk(mode, tokens, [0, 0]).at(-1),
  });

  const multiplier = ({ nu, theta }, { C, G, D }) => polar(Math.exp(-nu * G), C * theta + D);

  const apply = (mode, summary, z) => plus(times(multiplier(mode, summary), z), summary.q);

  const join = (mode, earlier, later) => ({
    C: earlier.C + later.C,
    G: earlier.G + later.G,
    D: earlier.D + later.D,
    q: apply(mode, later, earlier.q),
  });

  function compute({ nu, theta, eta, delta, laterEta, laterDelta }) {
    const modes = [
      [1, 1],
      [0.5, 2],
      [2, 0.5],
    ].map(([a, b]) => ({ nu: a * nu, theta: b * theta }));
    const held = (count, eta, delta) => range(count).map(() => ({ eta, delta }));
    const silent = [held(LENGTHS[0], eta, delta), held(LENGTHS[1], laterEta, laterDelta)];
    const writing = silent.map((tokens) =>
      tokens.map((token, t) => ({ ...token, w: Number(t === 0) })),
    );
    const [first] = modes,
      [earlier, later] = writing.map((tokens) => summarize(first, tokens));
    const joined = join(first, earlier, later),
      start = [1, 0];
    return {
      modes,
      eta,
      delta,
      gamma: inputGain(nu),
      radius: Math.exp(-nu),
      speedUp: Math.exp(eta),
      earlier,
      later,
      joined,
      free: modes.map((mode) => walk(mode, held(SHOWN_STEPS, 0, 0))),
      steered: modes.map((mode) => walk(mode, held(SHOWN_STEPS, eta, delta))),
      inOrder: walk(first, silent.flat()),
      swapped: walk(first, [...silent[1], ...silent[0]]),
      stepped: walk(first, writing.flat()),
      multipliers: [earlier, later, joined].map((summary) => multiplier(first, summary)),
      midway: apply(first, earlier, start),
      atOnce: apply(first, joined, start),
    };
  }

  const complex = ([re, im], decimals = 3) =>
    `${fixed(re, decimals)} ${fixed(im, decimals).startsWith("−") ? "−" : "+"} ${fixed(Math.abs(im), decimals)}i`;

  function beats({ modes, eta, delta, gamma, radius, speedUp, inOrder, swapped, stepped, atOnce }) {
    return [
      {
        heading: "A state that turns",
        text: `Make the state a point z in the plane, written as a complex number: a mode. Multiplying
          by exp(iθ) turns it by the angle θ = ${short(modes[0].theta)}, and by exp(−ν) shrinks it to
          ${fixed(radius)} of its size. Its angle now tells how long ago an input came, whatever that
          input's strength. Inputs return in beat 5.`,
        working: "new z = exp(−ν + iθ) × z",
      },
      {
        heading: "Many modes",
        text: `Each mode has its own decay rate ν (nu) and its own turn θ (theta), so each listens for its own rhythm
          over its own span. With nothing more, this is the Recurrent Trace Unit. It treats every token alike.`,
        working: "new z = exp(−ν + iθ) × z, for each mode",
      },
      {
        heading: "Two numbers steer them all",
        text: `SAMU reads two controls from each token. The first, η (eta), multiplies every decay rate by
          exp(${short(eta)}) = ${fixed(speedUp, 2)}. The second, δ (delta), adds ${short(delta)} to every turn. RG-LRU needs a gate for each
          channel, where SAMU shares one pair.`,
        working: "new z = exp(−ν exp(η) + i(θ + δ)) × z",
      },
      {
        heading: "Does their order matter?",
        text: `One mode goes through ${LENGTHS[0]} tokens with this η and δ, and then ${LENGTHS[1]} with the
          later pair. Nothing is written. If the two segments swap places, does it end somewhere else?`,
        working: `it ends at ${complex(inOrder.at(-1))}; swapped, at ?`,
        answer: {
          text: `No. The path may differ, but the end is the same: turns add up, and so do decay rates, so
            only their totals count. Once the tokens write inputs, their order does matter.`,
          working: `swapped, it ends at ${complex(swapped.at(-1))}`,
        },
      },
      {
        heading: "A segment in four numbers",
        text: `So keep the totals: C counts the tokens, G sums exp(η), and D sums δ. Those three give
          the segment's whole shrink and turn, P, for every mode. Now give each segment's first token an
          input of 1. It adds γ = ${fixed(gamma)} to z, as RG-LRU would with a = ${fixed(radius)}. What the
          inputs leave at the segment's end is q, and each mode has its own.`,
        working: "z → P z + q, where P = exp(−νG + i(Cθ + D))",
      },
      {
        heading: "Join segments, and skip the steps",
        text: `To join two, add C, G and D, and pass the earlier q through the later segment. One jump
          lands on ${complex(atOnce)}, and ${stepped.length - 1} single steps on ${complex(stepped.at(-1))}. So
          segments can be summarised side by side and then joined. That is this library's parallel scan.`,
        working: "joined q = later P × earlier q + later q",
      },
    ];
  }

  const { colors } = shapes;
  const SEGMENT_COLORS = [colors.input, colors.other];

  function plane(x, y, unit) {
    const { line, ring, dot } = shapes,
      faint = { color: colors.faint, width: 1 };
    const at = ([re, im]) => [x + unit * re, y - unit * im];
    const axes = [
      line([at([-1, 0]), at([1, 0])], faint),
      line([at([0, -1]), at([0, 1])], faint),
      ring([x, y], colors.faint, unit),
    ];
    const path = (zs, style) => {
      const reached =
        style.amount > 0 ? zs.slice(0, 1 + Math.floor(style.amount * (zs.length - 1))) : [];
      return [
        line(zs.map(at), style),
        reached.map((z) => dot(at(z), style.color, unit < 70 ? 2.5 : 3.5)),
      ];
    };
    return { at, axes, path };
  }

  function drawMode({ free }, { at }) {
    const { note } = shapes,
      { axes, path } = plane(220, 170, 156);
    return [
      axes,
      note(384, 170, "start", { anchor: "start" }),
      path(free[0], { color: colors.state, width: 2.5, amount: at(1) }),
      note(220, 345, "one dot for each step; the circle has radius 1"),
    ];
  }

  function drawModes({ modes, free, steered, eta, delta }, { at }) {
    const { show, key, note, text, box, arrow, ring } = shapes;
    const mode = ({ nu, theta }, j) => {
      const x = 76 + 144 * j,
        { at: place, axes, path } = plane(x, 190, 66);
      return [
        axes,
        note(x, 274, `ν = ${short(nu)}`),
        note(x, 294, `θ = ${short(theta)}`),
        show(1 - at(3), path(free[j], { color: colors.state, amount: at(2) })),
        show(0.7 * at(3), path(free[j], { color: colors.soft, width: 1, dashed: true, amount: 1 })),
        path(steered[j], { color: colors.gate, amount: at(3) }),
        show(
          5 * at(3) - 4,
          ring(place(free[j].at(-1)), colors.soft, 6),
          ring(place(steered[j].at(-1)), colors.gate, 6),
        ),
        arrow(
          [
            [220 + 50 * (j - 1), 62],
            [x, 118],
          ],
          { color: colors.gate, amount: clamp(3 * at(3)) },
        ),
      ];
    };
    return [
      modes.map(mode),
      show(
        1 - 3 * at(3),
        text(220, 60, `${modes.length} modes, each over ${SHOWN_STEPS} steps`, { size: 17 }),
      ),
      show(
        3 * at(3),
        box(220, 40, "one controller", `η = ${short(eta)}, δ = ${short(delta)}`, colors.gate, 190),
        key(100, 336, "steered", colors.gate),
        key(240, 336, "unsteered", colors.soft, { dashed: true, width: 2 }),
      ),
    ];
  }

  function drawOrders({ inOrder, swapped }, { at, answer }) {
    const { show, turn, ring, key, note } = shapes,
      { at: place, axes, path } = plane(220, 170, 156);
    const segments = (zs, order, amount, dashed) =>
      order.map((segment, index) => {
        const part = index ? zs.slice(LENGTHS[order[0]]) : zs.slice(0, LENGTHS[segment] + 1);
        return path(part, {
          color: SEGMENT_COLORS[segment],
          width: 2.5,
          dashed,
          amount: turn(amount, index, 2),
        });
      });
    return [
      axes,
      note(384, 170, "start", { anchor: "start" }),
      segments(inOrder, [0, 1], at(4), false),
      segments(swapped, [1, 0], answer, true),
      show(turn(at(4), 9, 10), ring(place(inOrder.at(-1)), colors.ink, 9)),
      key(14, 345, "earlier tokens", SEGMENT_COLORS[0]),
      key(154, 345, "later tokens", SEGMENT_COLORS[1]),
      show(5 * answer, key(314, 345, "swapped", colors.soft, { dashed: true, width: 2 })),
    ];
  }

  function drawSummaries({ earlier, later, joined, multipliers, stepped, midway, atOnce }, { at }) {
    const { show, turn, text, note, plate, arrow, key } = shapes;
    const columns = [
      ["earlier", earlier, SEGMENT_COLORS[0], turn(at(5), 0, 2)],
      ["later", later, SEGMENT_COLORS[1], turn(at(5), 1, 2)],
      ["joined", joined, colors.state, at(6)],
    ];
    const column = ([name, { C, G, D, q }, color, amount], index) => {
      const x = 106 + 132 * index,
        rows = [C, fixed(G), fixed(D), complex(q), complex(multipliers[index])];
      return show(
        amount,
        plate(x, 74, 126, 136, color),
        text(x, 20, name, { color, bold: true }),
        rows.map((row, i) => text(x, 44 + 21 * i, row)),
      );
    };
    const farthest = Math.max(1, ...stepped.map((z) => Math.hypot(...z)));
    const { at: place, axes, path } = plane(126, 254, 100 / farthest),
      [start] = stepped;
    const jump = (from, to, index) =>
      arrow([place(from), place(to)], {
        color: columns[index][2],
        width: 3,
        amount: columns[index][3],
      });
    return [
      [..."CGDqP"].map((name, i) => text(22, 44 + 21 * i, name, { bold: true })),
      columns.map(column),
      axes,
      show(0.6, path(stepped, { color: colors.soft, width: 1.5, dashed: true, amount: 1 })),
      show(1 - 0.6 * at(6), jump(start, midway, 0), jump(midway, atOnce, 1)),
      jump(start, atOnce, 2),
      note(place(start)[0] + 6, place(start)[1] + 13, "start", { anchor: "start" }),
      key(280, 200, "token by token", colors.soft, { dashed: true, width: 2 }),
      columns.map(([name, , color, amount], index) =>
        show(amount, key(280, 226 + 26 * index, `${name} jump`, color)),
      ),
    ];
  }

  const draw = (numbers, moment) =>
    [drawMode, drawModes, drawModes, drawOrders, drawSummaries, drawSummaries][moment.beat - 1](
      numbers,
      moment,
    );

  const caveat =
    "The controls range widely here. With M modes, SAMU keeps δ within 1/√M, and η within half of that.";
  lessons.push({ name: "samu", title: "SAMU", caveat, controls, compute, beats, draw });
}
