// The pieces that the views are made of: sections, tables, bars, commands and the end of a cut list.

import { currentParams, link } from "./address.js";
import { el, keyed, withProperties } from "./dom.js";

export const count = (number) => number.toLocaleString("en-US");
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const pill = (tone, text) => el(`span.pill.${tone}`, text);
export const spaced = (name) => name.replaceAll("_", " ");
export const utcTime = (time) => time && `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
export const empty = (text) => el("p.empty", text);

/** A sentence of ours, in which backticks mark code. It must hold no user's text. */
export const sentence = (text) =>
  text?.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", part) : part));

/** A card with a heading. `selector` is its id, as in "#tenants". */
export const section = (selector, heading, note, ...children) =>
  el(`section${selector}`, el("h2", heading, note && el("small", note)), children);

/** Labelled values, from [label, value] pairs. A value with no label continues the one before it. */
export const fields = (pairs) =>
  el(
    "dl",
    pairs.map(([label, value]) => el("div", el("dt", label), el("dd", value))),
  );

/**
 * A table. Each row is [key, ...cells]. A heading that starts with "#" is numeric.
 * With the class "stacks", each row becomes a block of labelled values in a narrow window.
 */
function table(selector, headings, rows) {
  const cell = (tag) => (content, column) => {
    const node = el(headings[column].startsWith("#") ? `${tag}.number` : tag, content);
    node.dataset.heading = headings[column].replace("#", "");
    return node;
  };
  const head = el("tr", headings.map((heading) => heading.replace("#", "")).map(cell("th")));
  const body = rows.map(([key, ...cells]) => keyed(key, el("tr", cells.map(cell("td")))));
  return el(`table${selector}`, el("thead", head), el("tbody", body));
}

/** A stacked bar. Each part is [tone, share], where a tone is a colour class such as "good" or "bad". */
export function bar(selector, dimension, parts) {
  const piece = ([tone, share]) => {
    const node = el(`i.${tone}`);
    node.style[dimension] = `${share * 100}%`;
    return node;
  };
  return el(selector, parts.filter(([, share]) => share > 0).map(piece));
}

/** A command with a button that copies it. The server has quoted it, and it is never cut short. */
export function command(text) {
  if (!text) return null;
  const button = withProperties(el("button.copy", "Copy"), { ariaLabel: `Copy ${text}` });
  return keyed(text, el("div.command", el("code", new Text(text)), button));
}

/** Copies the command of a Copy button. It is also selected, since a page on plain HTTP has no clipboard. */
export async function copyCommand(button) {
  const code = button.previousSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
}

/** The end of a list that may be cut. Its link lengthens the list; past that, it gives the command for all. */
export function more(listing) {
  const params = currentParams();
  const isLong = params.more === listing.name;
  if (!listing.more && !isLong) return null;
  const words = `and ${listing.is_lower_bound ? "at least " : ""}${count(listing.more)} more`;
  const toggle = link({ ...params, more: isLong ? "" : listing.name }, isLong ? "show fewer" : words);
  return el(
    "footer.more",
    toggle,
    isLong && listing.more > 0 && [el("span", `${words}:`), command(listing.command)],
  );
}

/** A listing as a table, or the text `ifEmpty` if it has no rows. */
export const listingTable = (selector, listing, headings, row, ifEmpty) =>
  listing.rows.length ? [table(selector, headings, listing.rows.map(row)), more(listing)] : empty(ifEmpty);
