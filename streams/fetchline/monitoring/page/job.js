// The job look-up: shows the state, the details and the failed attempts of the jobs with one id.

import { crawlFacts } from "./crawls.js";
import { code, count, counted, el, fetchView, fill, pill, relativeTime, spaced, table, utcTime } from "./parts.js";

const TONES = { accepted: "good", rejected: "warn", failed_terminal: "bad", missing: "bad", expired: "warn" };

let currentLookup = new AbortController();

/** Looks up an id and shows its jobs, or hides the panel if the id is empty. */
export async function showJob(id) {
  currentLookup.abort();
  const { signal } = (currentLookup = new AbortController());
  const showMessage = (text) => signal.aborted || fill("stories", el("p.empty", text));
  document.getElementById("job").hidden = !id;
  document.getElementById("job-id").value = id;
  if (!id) return;
  fill("job-name", id);
  showMessage("Looking…");
  try {
    const { jobs, crawl_id, sight: freshness } = await fetchView("job", { id }, signal, (why) => showMessage(`Looking: ${why}`));
    const period = freshness.oldest_request ? `since ${utcTime(freshness.oldest_request)}` : "that Kafka still holds";
    if (jobs.length) fill("stories", jobs.map((job) => jobDetails(job, freshness.at)));
    else if (crawl_id) showMessage(`The crawl ${crawl_id} has no such page. Sitemaps and repeated pages get no outcome.`);
    else if (freshness.has_unseen_requests) showMessage("Cannot tell yet: it may be waiting behind an open transaction.");
    else showMessage(`Unknown: no request ${period} has this id.`);
  } catch (error) {
    showMessage(`Cannot look it up: ${error.message}`);
  }
}

function jobDetails(job, now) {
  const when = (time) => time && [utcTime(time), " (", relativeTime(time, now), ")"];
  const place = (at) => at && `${at.topic}, partition ${at.partition}, offset ${at.offset}`;
  const facts = {
    URL: job.url,
    [job.reason ? "Detail" : "Title"]: (job.reason || !job.crawl) && job.detail,
    ...(job.crawl && crawlFacts(job.crawl)),
    "Waiting for": job.waiting_for,
    Tenant: job.tenant,
    Batch: job.batch,
    Source: job.source,
    Provider: job.provider,
    "Provider's job": job.provider_job_id,
    [job.is_sitemap ? "Sitemap of" : "Page of"]: job.parent_id,
    Watch: job.watch && [el("bdi", job.watch), `, round ${count(job.round)}`],
    Effort: (job.attempts > 0 || !job.crawl) && [counted(job.attempts, "attempt"), job.polls ? `, ${counted(job.polls, "poll")}` : ""],
    Sent: when(job.sent_at),
    Next: when(job.next_at),
    Deadline: when(job.deadline),
    Ended: when(job.finished_at),
    "Redriven by": job.redrive && [job.redrive.by, job.redrive.note && `: ${job.redrive.note}`],
    "Repeat of": place(job.repeat_of),
    Request: place(job.origin),
    Outcome: place(job.outcome_at),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  const failures = job.history.map((failure) => [utcTime(failure.at), code(failure.code), failure.detail]);
  return el(
    "article",
    el("p", pill(TONES[job.state] ?? "info", spaced(job.state)), " ", code(job.reason)),
    el("dl", known.map(([name, value]) => el("div", el("dt", name), el("dd", value)))),
    failures.length > 0 && table(["Failed at", "Reason", "Detail"], failures),
  );
}
