// The details of the chosen days, and the form that builds them.

const MOST_LISTED = 6;
const FLAGS = {
  empty: "No rows.",
  adopted: "Adopted: it was built before metadag kept its record.",
  accepted: "Somebody has accepted it as it is.",
  withheld: "Its new rows were withheld before publishing. The table keeps its old rows, if any, until a run publishes them.",
  code_changed: "Built with older code. A run with changed builds it again.",
  ...Object.fromEntries(["shrunk", "late", "paused", "closed", "expired"].map((flag) => [flag, `${flag[0].toUpperCase()}${flag.slice(1)}. ${LOOKS[flag].means}`])),
};
const form = byId("trigger");

function showNewChoice(source) {
  fillForm();
  showChoice(source);
}

async function showChoice(source) {
  const choice = chosen();
  byId("panel").hidden = !choice;
  if (!choice) return;
  const { model, days } = choice;
  const within = ({ start, end }) => start < days[1] * DAY && end > days[0] * DAY;
  const ranges = model.ranges.filter(within).sort((a, b) => GRAVITY.indexOf(a.look) - GRAVITY.indexOf(b.look));
  const [facts, causes] = [make("dl", ""), causesOf(model, days)];
  byId("details").replaceChildren(
    make("h2", "", model.model),
    make("p", "quiet", dayLabel(...days), model.timezone !== "UTC" && ` (${model.timezone})`),
    ...ranges.slice(0, MOST_LISTED).map((range) => piece(model, range, ranges.length > 1 && days)),
    ranges.length > MOST_LISTED ? make("p", "quiet", `and ${ranges.length - MOST_LISTED} more ranges`) : "",
    ranges.length ? "" : make("p", "piece", "Outside this model's range, or not due when it last reported."),
    ...describeCauses(causes, model, source),
    ...describeAcceptances(model, ranges, days),
    facts,
  );
  const fact = factsInto(facts);
  try {
    const builds = (await source.builds(model)).filter(within);
    if (builds.length) describeBuilds(builds, fact, source, ranges.every(isHeld));
  } catch (error) {
    fact("Rows", error.message);
  }
  if (model.pace) fact("To build", `about ${duration(model.pace[0] + model.pace[1] * (days[1] - days[0]) * DAY)}`);
  fact("Reported", moment(model.at));
}

const factsInto = (list) => (name, ...said) => list.append(make("dt", "", name), make("dd", "", ...said));
const isHeld = (range) => ["blocked", "waiting"].some((flag) => range.flags.includes(flag));
const duration = (seconds) => (seconds < 90 ? `${Math.max(1, Math.round(seconds))} s` : `${Math.round(seconds / 60)} min`);
const moment = (at) => `${isoMinute(at)} UTC, ${age(at)}`;

function piece(model, range, days) {
  const [start, end] = days ? [Math.max(range.start, days[0] * DAY), Math.min(range.end, days[1] * DAY)] : [];
  const label = () => {
    if (model.grain !== "hour") return dayLabel(start / DAY, end / DAY);
    return [start, end].map((edge) => isoMinute(edge).slice(days[1] - days[0] > 1 ? 5 : 11)).join(" to ");
  };
  const word = isHeld(range) || ["withheld", "shrunk", "late", "closed"].includes(range.look) ? `${range.look}, ${range.state}` : range.look;
  // The cards below say more of it than the range's own sentence, except what a waiting day reads directly.
  const cards = range.look === "accepted" ? model.accepted.map((one) => one.days) : model.causes.map((one) => one.explains);
  const isTold = range.look !== "waiting" && cards.some((spans) => touches(spans, [[range.start, range.end]]));
  const sentence = !isTold && range.cause?.replace(/^(the|a|its?|days) /, capital).replace(/\.?$/, ".");
  const flags = range.flags.filter((flag) => flag in FLAGS && flag !== range.look);
  return make(
    "div", "piece",
    make("div", "state", mark(range.look), capital(word), days && make("small", "", label())),
    sentence && make("p", "", sentence),
    (!sentence || ["withheld", "late", "paused", "closed"].includes(range.look)) && make("p", "", LOOKS[range.look].means),
    ...flags.map((flag) => make("p", "quiet", FLAGS[flag])),
  );
}

const capital = (text) => text[0].toUpperCase() + text.slice(1);

// The run that built a held day has nothing to do with what holds it, so it is not named.
function describeBuilds(builds, fact, source, areHeld) {
  const newestFirst = builds.toSorted((a, b) => b.at - a.at);
  const runs = [...new Set(newestFirst.map((build) => build.run).filter(Boolean))];
  fact("Rows", builds.reduce((sum, build) => sum + build.rows, 0).toLocaleString("en"));
  if (!runs.length) return;
  fact(builds.length > 1 || areHeld ? "Last built" : "Built", moment(newestFirst[0].at));
  const same = builds.filter((build) => build.same && build.rows).length;
  if (same) fact("Unchanged", `${builds.length > 1 ? `${same} of them` : "It"} came out the same, so nothing below was built again`);
  if (areHeld) return;
  const more = runs.length > 3 && `and ${runs.length - 3} more`;
  fact(runs.length > 1 ? "By runs" : "By run", ...runs.slice(0, 3).map((run) => make("p", "", runLink(run, source))), more);
}

// The ledger names a run as dag_id/run_id.
function runLink(run, source) {
  const [dag, id] = run.split(/\/(.*)/s);
  if (dag === "metadag_run") return "metadag run, at a terminal";
  if (!source.dag) return run;
  return airflowLink(dag === source.dag ? id : run, "dags", dag, "runs", id);
}

function airflowLink(text, ...path) {
  const link = make("a", "", text);
  link.href = `../${path.map(encodeURIComponent).join("/")}`;
  link.onclick = (event) => {
    if (parent === window || event.ctrlKey || event.metaKey) return;
    // The link would open a second Airflow inside this frame, so Airflow's own router is given the address.
    event.preventDefault();
    parent.history.pushState(null, "", link.href);
    parent.dispatchEvent(new PopStateEvent("popstate"));
  };
  return link;
}

function fillForm() {
  const { model, days } = chosen();
  const causes = causesOf(model, days);
  // An unbatched model has no days of its own to build, only those of the models above it.
  const plain = { purpose: "Build these days", days, select: `${model.batched ? "" : "+"}${model.model}+` };
  const run = causes.length ? mendingRun(model, days, causes) : plain;
  // No run of this DAG can mend what another one builds.
  form.hidden = causes.length > 0 && causes.every(isElsewhere);
  byId("purpose").textContent = run.purpose;
  form.elements.start_date.value = run.days ? isoDay(run.days[0]) : "";
  form.elements.end_date.value = run.days ? isoDay(run.days[1] - 1) : "";
  form.elements.select.value = run.select;
  showCommand();
}

const conf = () => Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));

function showCommand() {
  const flags = Object.entries(conf()).map(([key, value]) => `--${key.replace("_", "-")} ${quoted(value)}`);
  byId("command").textContent = `metadag run ${flags.join(" ")}`;
  byId("outcome").replaceChildren();
  const { start_date: start, end_date: end } = form.elements;
  start.required = end.required = Boolean(start.value || end.value);
  end.setCustomValidity(end.value && end.value < start.value ? "The range is reversed." : "");
  form.querySelector("button").disabled = false;
}

function queued(run, source) {
  const paused = source.paused ? ". The DAG is paused: the run starts when you unpause it." : "";
  return ["Queued ", runLink(`${run.dag_id}/${run.dag_run_id}`, source), paused];
}

async function submitForm(source) {
  const button = form.querySelector("button");
  button.disabled = true;
  try {
    byId("outcome").replaceChildren(...queued(await source.trigger(conf()), source));
  } catch (error) {
    byId("outcome").textContent = error.message;
    button.disabled = false;
  }
}
