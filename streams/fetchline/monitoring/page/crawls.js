// The tables of running crawls and of watches, and what the job look-up says of a crawl.

import { bar, code, count, counted, duration, el, pill, relativeTime, spaced, sum, table } from "./parts.js";

const FINDINGS = ["new", "changed", "unchanged", "gone", "failed"];
const WATCH_TONES = { idle: "good", refused: "bad", not_read: "warn" };

const progress = (crawl) => `${counted(crawl.pages, "page")} done, ${count(crawl.open)} open, ${count(crawl.waiting)} waiting`;
const named = (name, note) => [el("bdi", name), note && el("small", note)];
const watchCount = (number) => `${count(number)} ${number === 1 ? "watch" : "watches"}`;

/** The facts about a crawl for the job look-up, by their names. */
export function crawlFacts(crawl) {
  const skipped = Object.entries(crawl.skipped).map(([cause, links]) => `${count(links)} ${spaced(cause)}`);
  return {
    Progress: crawl.phase && progress(crawl),
    Pages: `${count(crawl.accepted)} accepted, ${count(crawl.rejected)} not${crawl.truncated ? "; some left unfetched" : ""}`,
    "Links skipped": skipped.join(", "),
  };
}

export function crawls({ crawls, backlog, sight }) {
  const row = ({ id, url, crawl }) => {
    const parts = { good: crawl.accepted, warn: crawl.rejected, info: crawl.open, calm: crawl.waiting };
    const found = sum(Object.values(parts));
    return [
      named(id, url),
      bar("span.meter", "width", Object.entries(parts).map(([tone, pages]) => [tone, pages / found])),
      ...[...Object.values(parts), sum(Object.values(crawl.skipped))].map(count),
      crawl.answered_at && relativeTime(crawl.answered_at, sight.at),
    ];
  };
  const headings = ["Crawl", "", "#Accepted", "#Not accepted", "#Open", "#Waiting", "#Links skipped", "Last page"];
  const unlisted = backlog.states.crawling - crawls.length;
  return [
    table(headings, crawls.filter((job) => job.crawl).map(row)),
    unlisted > 0 && el("p.empty", `And ${counted(unlisted, "more crawl")}: `, code("fetchline jobs --state crawling")),
  ];
}

export function watches({ watches, more_watches, sight }) {
  const row = (watch) => [
    named(watch.name, watch.members ? `a list of ${watchCount(sum(Object.values(watch.members)))}` : watch.url),
    pill(...stateOf(watch)),
    watch.every_s && duration(watch.every_s),
    count(watch.pages),
    watch.last_ended_at && relativeTime(watch.last_ended_at, sight.at),
    ...FINDINGS.map((finding) => watch.last_round && count(watch.last_round[finding])),
    watch.next_at && [watch.next_at < sight.at && "due ", relativeTime(watch.next_at, sight.at)],
    notesOn(watch).map((note) => el("div", note)),
  ];
  const findings = FINDINGS.map((finding) => `#${finding[0].toUpperCase()}${finding.slice(1)}`);
  return [
    table(["Watch", "State", "#Every", "#Pages", "Last round", ...findings, "Next round", "Note"], watches.map(row)),
    more_watches && el("p.empty", "And more: ", code("fetchline watches")),
  ];
}

/** The tone and the name of a watch's most serious trouble, or else of its state. */
function stateOf(watch) {
  if (watch.held_removals) return ["bad", "held"];
  if (watch.behind) return ["warn", "behind"];
  return [WATCH_TONES[watch.state] ?? "info", spaced(watch.state)];
}

function notesOn(watch) {
  const resume = code(`fetchline resume --watch ${watch.held_by ?? watch.name.slice(0, -1)}`);
  const held = watch.held_removals && [`${counted(watch.held_removals, "removal")} held until `, resume];
  if (watch.members) {
    const counts = { behind: watch.behind, refused: watch.refused, "not read yet": watch.not_read, stopped: watch.members.stopped };
    const some = Object.entries(counts).filter(([, number]) => number);
    return [held, some.map(([what, number]) => `${count(number)} ${what}`).join(", ")].filter(Boolean);
  }
  return [
    held,
    watch.refused && [watch.state === "refused" ? "" : "A change was refused. ", watch.refusal],
    watch.not_read && watch.state !== "not_read" && "No worker has read its latest change.",
    watch.crawl && progress(watch.crawl),
    watch.last_failure,
  ].filter(Boolean);
}
