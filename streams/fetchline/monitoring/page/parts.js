// The page's building blocks. Whatever is not a node becomes a text node, so no data is ever parsed as markup.

// Controls, and the marks that reorder text, are shown as escapes.
const INVISIBLE = /[\p{Cc}\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu;
const MAX_CHARS = 400;

export function plain(value) {
  const escape = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const text = String(value).replace(INVISIBLE, escape);
  return text.length > MAX_CHARS ? `${text.slice(0, MAX_CHARS)}…` : text;
}

function nodes(children) {
  const given = children.flat(Infinity).filter((child) => child || child === 0);
  return given.map((child) => (child instanceof Node ? child : plain(child)));
}

/** `what` is a tag with its classes, as in "span.pill.bad". */
export function el(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...nodes(children));
  return node;
}

/** Leaves a part that has not changed alone, so that a refresh does not drop the reader's selection. */
export function fill(id, ...children) {
  const shown = document.getElementById(id);
  const fresh = shown.cloneNode();
  fresh.append(...nodes(children));
  if (!fresh.isEqualNode(shown)) shown.replaceChildren(...fresh.childNodes);
}

/** A heading that starts with "#" makes its column numeric. */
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

/** Each part is a tone and a share of the whole. */
export function bar(what, side, parts) {
  const piece = ([tone, share]) => {
    const node = el(`i.${tone}`);
    node.style[side] = `${share * 100}%`;
    return node;
  };
  return el(what, parts.filter(([, share]) => share > 0).map(piece));
}

export const pill = (tone, text) => el(`span.pill.${tone}`, text);
export const code = (text) => text && el("code", text);
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const count = (number) => number.toLocaleString("en-US", { maximumFractionDigits: number < 10 ? 2 : 0 });
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const moment = (time) => time && `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;

/** Rounded down, so that 100% means all. */
export const percent = (part, whole) => (whole ? `${(Math.floor((part * 1000) / whole) / 10).toFixed(1)}%` : "–");

export function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(Math.round(seconds / size), 0)} ${unit}`;
}

export const secondsBetween = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;

/** `now` is the server's time, since the reader's clock may be off. */
export function relative(time, now) {
  const seconds = secondsBetween(now, time);
  const node = el("time", seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`);
  node.title = moment(time);
  return node;
}

/** Throws an Error that can be shown. `onDelay` hears why a slow answer is slow. */
export async function ask(view, query, signal, onDelay) {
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
