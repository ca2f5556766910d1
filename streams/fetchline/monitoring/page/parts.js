// Helpers that build elements and format values. Any child that is not a node becomes a text node, so data
// is never parsed as markup.

// Control characters and bidirectional marks, which are shown as \u escapes.
const INVISIBLE = /[\p{Cc}\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu;
const MAX_CHARS = 400;

/** The value as text, with invisible characters escaped and the length limited. */
export function printable(value) {
  const escape = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const text = String(value).replace(INVISIBLE, escape);
  return text.length > MAX_CHARS ? `${text.slice(0, MAX_CHARS)}…` : text;
}

function nodes(children) {
  const given = children.flat(Infinity).filter((child) => child || child === 0);
  return given.map((child) => (child instanceof Node ? child : printable(child)));
}

/** Creates an element. `selector` is its tag and classes, as in "span.pill.bad". Empty children are skipped. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...nodes(children));
  return node;
}

/** Replaces an element's children, unless they are the same, so that a refresh keeps the text selection. */
export function fill(id, ...children) {
  const shown = document.getElementById(id);
  const fresh = shown.cloneNode();
  fresh.append(...nodes(children));
  if (!fresh.isEqualNode(shown)) shown.replaceChildren(...fresh.childNodes);
}

/** Builds a table, or the text `ifEmpty` if there are no rows. A heading that starts with "#" is numeric. */
export function table(headings, rows, ifEmpty) {
  if (!rows.length) return el("p.empty", ifEmpty);
  const cell = (tag) => (content, column) => {
    const node = el(headings[column].startsWith("#") ? `${tag}.number` : tag, content);
    node.dataset.heading = headings[column].replace("#", "");
    return node;
  };
  const head = el("tr", headings.map((heading) => heading.replace("#", "")).map(cell("th")));
  return el("table", el("thead", head), el("tbody", rows.map((row) => el("tr", row.map(cell("td"))))));
}

/** Builds a stacked bar. Each part is [tone, share], where a tone is a colour class such as "good" or "bad". */
export function bar(selector, dimension, parts) {
  const piece = ([tone, share]) => {
    const node = el(`i.${tone}`);
    node.style[dimension] = `${share * 100}%`;
    return node;
  };
  return el(selector, parts.filter(([, share]) => share > 0).map(piece));
}

export const pill = (tone, text) => el(`span.pill.${tone}`, text);
export const code = (text) => text && el("code", text);
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const count = (number) => number.toLocaleString("en-US", { maximumFractionDigits: number < 10 ? 2 : 0 });
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const spaced = (name) => name.replaceAll("_", " ");
export const utcTime = (time) => time && `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;

/** Formats a percentage, rounded down so that 100% really means all. */
export const percent = (part, whole) => (whole ? `${(Math.floor((part * 1000) / whole) / 10).toFixed(1)}%` : "–");

export function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(Math.round(seconds / size), 0)} ${unit}`;
}

export const secondsBetween = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;

/** Shows a time as "5 min ago" or "in 5 min". `now` is the server's time, as the browser's clock may be off. */
export function relativeTime(time, now) {
  const seconds = secondsBetween(now, time);
  const node = el("time", seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`);
  node.title = utcTime(time);
  return node;
}

/**
 * Fetches a view from the API. While the server is still working on it, calls `onDelay` with the reason and
 * asks again. Throws an Error whose message can be shown to the user.
 */
export async function fetchView(view, query, signal, onDelay) {
  for (;;) {
    const reply = await fetch(`api/${view}?${new URLSearchParams(query)}`, { signal }).catch(() => {
      throw new Error("the worker that serves this page does not answer");
    });
    const answer = await reply.json().catch(() => ({ error: `the worker answered ${reply.status}` }));
    if (answer.error) throw new Error(answer.error);
    if (!answer.delay) return answer;
    onDelay(answer.delay);
  }
}
