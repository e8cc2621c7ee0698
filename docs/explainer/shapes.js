// Pieces of SVG, as text. They carry all their own styling, so a saved frame looks the same.
"use strict";

const shapes = (() => {
  const WIDTH = 440,
    HEIGHT = 400,
    STRIP = 40; // Narrow, so that 14 units can be read on a phone.
  const colors = {
    ink: "#1c2430",
    soft: "#556070",
    faint: "#d5dae1",
    paper: "#ffffff",
    state: "#1d4ed8",
    input: "#b45309",
    gate: "#7e22ce",
    other: "#0f766e",
  };

  const escaped = (words) => String(words).replace(/[&<>"]/g, (c) => `&#${c.charCodeAt(0)};`);
  const rounded = (value) => (typeof value === "number" ? +value.toFixed(2) : value);
  const joined = (parts) => parts.flat(Infinity).filter(Boolean).join("");

  function element(name, attributes, ...children) {
    const given = Object.entries(attributes).filter(([, value]) => value !== undefined);
    const listed = given.map(([key, value]) => ` ${key}="${escaped(rounded(value))}"`);
    return `<${name}${listed.join("")}>${joined(children)}</${name}>`;
  }

  /** What is not shown is left out, so a hidden answer is nowhere in the page. */
  const show = (amount, ...children) =>
    amount > 0 ? element("g", { opacity: Math.min(1, amount) }, children) : "";

  /** A part of a diagram that is there from the start, faintly, until its beat. */
  const awaited = (amount, ...children) => show(mix(0.3, 1, amount), children);

  /** The progress of one of several things that happen in turn. */
  const turn = (amount, index, count) => clamp(amount * count - index);

  /** Centred on y. */
  function text(x, y, words, { color = colors.ink, size = 15, anchor = "middle", bold } = {}) {
    const style = { fill: color, "font-size": size, "font-weight": bold ? 700 : undefined };
    return element(
      "text",
      { x, y: y + 0.35 * size, "text-anchor": anchor, ...style },
      escaped(words),
    );
  }

  const note = (x, y, words, style) =>
    text(x, y, words, { color: colors.soft, size: 14, ...style });

  /** The first `amount` of a path's segments. */
  function partOf(points, amount) {
    const reach = amount * (points.length - 1),
      whole = Math.floor(reach);
    if (whole >= points.length - 1) return points;
    const tip = points[whole].map((value, axis) =>
      mix(value, points[whole + 1][axis], reach - whole),
    );
    return [...points.slice(0, whole + 1), tip];
  }

  function line(points, { color = colors.soft, width = 2, dashed, amount = 1 } = {}) {
    if (amount <= 0) return "";
    return element("polyline", {
      points: partOf(points, amount)
        .map((point) => point.map(rounded))
        .join(" "),
      fill: "none",
      stroke: color,
      "stroke-width": width,
      "stroke-linejoin": "round",
      "stroke-dasharray": dashed ? "5 4" : undefined,
    });
  }

  function arrow(points, style = {}) {
    const { color = colors.soft, amount = 1 } = style;
    if (amount <= 0) return "";
    const drawn = partOf(points, amount),
      [x, y] = drawn.at(-1);
    const from = drawn.findLast(([px, py]) => px !== x || py !== y) ?? [x - 1, y];
    const angle = Math.atan2(y - from[1], x - from[0]);
    const behind = (distance, tilt) =>
      [x - distance * Math.cos(angle + tilt), y - distance * Math.sin(angle + tilt)].map(rounded);
    const head = [behind(0, 0), behind(10, 0.45), behind(10, -0.45)].join(" ");
    return [
      line([...drawn.slice(0, -1), behind(6, 0)], { ...style, amount: 1 }),
      element("polygon", { points: head, fill: color }),
    ];
  }

  const dot = ([cx, cy], color, r = 4) => element("circle", { cx, cy, r, fill: color });

  const ring = ([cx, cy], color, r, fill = "none") =>
    element("circle", { cx, cy, r, fill, stroke: color, "stroke-width": 2 });

  /** Centred on (x, y). */
  function plate(x, y, width, height, color, { dashed, tint = 0.08 } = {}) {
    return element("rect", {
      x: x - width / 2,
      y: y - height / 2,
      width,
      height,
      rx: 6,
      fill: color,
      "fill-opacity": tint,
      stroke: color,
      "stroke-width": 1.5,
      "stroke-dasharray": dashed ? "5 4" : undefined,
    });
  }

  /** A named value, 44 high. With no value, a question mark. */
  function box(x, y, name, value, color, width = 68) {
    return [
      plate(x, y, width, 44, color, { dashed: value === undefined }),
      note(x, y - 10, name, { color }),
      text(x, y + 10, value ?? "?", { size: 16, bold: true }),
    ];
  }

  /** A box that fills as the gate opens. */
  function gate(x, y, name, value, width = 84) {
    const filled = { x: x - width / 2, y: y - 22, width: width * value, height: 44, rx: 6 };
    return [
      element("rect", { ...filled, fill: colors.gate, "fill-opacity": 0.16 }),
      box(x, y, name, short(value), colors.gate, width),
    ];
  }

  const operation = (x, y, sign) => [
    ring([x, y], colors.ink, 13, colors.paper),
    text(x, y, sign, { size: 19 }),
  ];

  /** Grows from the level y, upwards for a positive height. */
  const bar = (x, y, width, height, color, opacity = 1) =>
    element("rect", {
      x: x - width / 2,
      y: Math.min(y, y - height),
      width,
      height: Math.abs(height),
      fill: color,
      opacity,
    });

  const key = (x, y, words, color, style) => [
    line(
      [
        [x, y],
        [x + 20, y],
      ],
      { color, width: 3, ...style },
    ),
    note(x + 26, y, words, { color, anchor: "start" }),
  ];

  /** Axes in the rectangle [left, top, right, bottom]. A tick is [value, label]. */
  function chart([left, top, right, bottom], xs, ys, { xTicks = [], yTicks = [], log } = {}) {
    const warp = log ? Math.log : (value) => value;
    const at = (x, y) => [
      mix(left, right, (x - xs[0]) / (xs[1] - xs[0])),
      mix(bottom, top, (warp(y) - warp(ys[0])) / (warp(ys[1]) - warp(ys[0]))),
    ];
    const axes = [
      yTicks.map(([y, label]) => [
        line(
          xs.map((x) => at(x, y)),
          { color: colors.faint, width: 1 },
        ),
        note(left - 7, at(0, y)[1], label, { anchor: "end" }),
      ]),
      xTicks.map(([x, label]) => note(at(x, ys[0])[0], bottom + 14, label)),
    ];
    const curve = (values, style) =>
      line(
        values.map((y, x) => at(x, y)),
        style,
      );
    return { at, axes, curve };
  }

  /** The whole picture, with one line of working along its foot. */
  function frame(description, working, ...children) {
    const root = {
      xmlns: "http://www.w3.org/2000/svg",
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "font-family": "Helvetica, Arial, sans-serif",
    };
    return element(
      "svg",
      root,
      element("title", {}, escaped(description)),
      element("rect", { width: WIDTH, height: HEIGHT, fill: colors.paper }),
      children,
      element("rect", { y: HEIGHT - STRIP, width: WIDTH, height: STRIP, fill: "#eef1f6" }),
      text(WIDTH / 2, HEIGHT - STRIP / 2, working, { size: 16 }),
    );
  }

  return {
    colors,
    show,
    awaited,
    turn,
    text,
    note,
    line,
    arrow,
    dot,
    ring,
    plate,
    box,
    gate,
    operation,
    bar,
    key,
    chart,
    frame,
  };
})();
