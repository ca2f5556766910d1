// One job's story.

import { ask, code, counted, el, fill, moment, pill, relative, table, words } from "./parts.js";

const TONES = { accepted: "good", rejected: "warn", failed_terminal: "bad", missing: "bad", expired: "warn" };

let looking = new AbortController();

export async function showJob(id) {
  looking.abort();
  const { signal } = (looking = new AbortController());
  const say = (text) => signal.aborted || fill("stories", el("p.empty", text));
  document.getElementById("job").hidden = !id;
  document.getElementById("job-id").value = id;
  if (!id) return;
  fill("job-name", id);
  say("Looking…");
  try {
    const { jobs, sight } = await ask("job", { id }, signal, (why) => say(`Looking: ${why}`));
    const reach = sight.oldest_request ? `since ${moment(sight.oldest_request)}` : "that Kafka still holds";
    if (jobs.length) fill("stories", jobs.map((job) => story(job, sight.at)));
    else if (sight.has_unseen_requests) say("Cannot tell yet: it may be waiting behind an open transaction.");
    else say(`Unknown: no request ${reach} has this id.`);
  } catch (error) {
    say(`Cannot look it up: ${error.message}`);
  }
}

function story(job, now) {
  const when = (time) => time && [moment(time), " (", relative(time, now), ")"];
  const place = (at) => at && `${at.topic}, partition ${at.partition}, offset ${at.offset}`;
  const facts = {
    URL: job.url,
    [job.reason ? "Detail" : "Title"]: job.detail,
    "Waiting for": job.waiting_for,
    Tenant: job.tenant,
    Batch: job.batch,
    Source: job.source,
    Provider: job.provider,
    "Provider's job": job.provider_job_id,
    "Site job": job.parent_id,
    Effort: [counted(job.attempts, "attempt"), job.polls ? `, ${counted(job.polls, "poll")}` : ""],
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
  const failures = job.history.map((failure) => [moment(failure.at), code(failure.code), failure.detail]);
  return el(
    "article",
    el("p", pill(TONES[job.state] ?? "info", words(job.state)), " ", code(job.reason)),
    el("dl", known.map(([name, value]) => el("div", el("dt", name), el("dd", value)))),
    failures.length > 0 && table(["Failed at", "Reason", "Detail"], failures),
  );
}
