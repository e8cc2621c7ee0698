// The list of lessons, and the arithmetic and number formats that they share.
"use strict";

/**
 * Each file in lessons/ adds one:
 *   name, title, caveat
 *   controls   {key: {label, value, and either min, max, step or options; from: its first beat}}
 *   compute    From the controls' values to every number of the lesson. It draws nothing.
 *   beats      From those numbers to [{heading, text, working, presets}]. The fourth beat asks a
 *              question, and has `answer: {text, working, presets}`.
 *   draw       From those numbers and a Timeline's `moment` to shapes.
 */
const lessons = [];

const range = (count) => Array.from({ length: count }, (_, index) => index);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const clamp = (value, low = 0, high = 1) => Math.min(high, Math.max(low, value));
const mix = (from, to, share) => from + (to - from) * share;

/** The state after each input. */
function scan(inputs, state, step) {
  return inputs.map((input, time) => (state = step(state, input, time)));
}

/** With a true minus sign, and never a negative zero. */
function fixed(value, decimals = 3) {
  const digits = Math.abs(value).toFixed(decimals);
  return value < 0 && Number(digits) ? `−${digits}` : digits;
}

/** With no trailing zeros, as suits a control's value. */
const short = (value) => fixed(value).replace(/\.?0+$/, "");

/** As the second operand of a sum or a product. */
const operand = (shown) => (shown.startsWith("−") ? `(${shown})` : shown);

const superscript = (integer) =>
  [...String(integer)].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻").join("");

function scientific(value) {
  const [digits, power] = value.toExponential(1).split("e");
  return `${digits}×10${superscript(Number(power))}`;
}

/** A positive number that may be far below 1. */
const tiny = (value) => (value >= 0.001 ? fixed(value, 4) : scientific(value));
