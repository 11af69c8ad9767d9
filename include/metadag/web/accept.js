// Accepting a failure, and showing who has. It is a run of the DAG, so Airflow decides who may.

const LONGEST_REASON = 1000;
const [acceptDialog, acceptForm] = [byId("accepting"), byId("accept")];
let toAccept = null;

const testOf = (cause) => cause.test ?? { name: ACCEPTED_AS[cause.kind], label: ACCEPTED_AS[cause.kind] };

function datesOf({ dates }) {
  if (!dates) return {};
  return dates[0] === dates[1] ? { date: dates[0] } : { start_date: dates[0], end_date: dates[1] };
}

function acceptCommand(cause) {
  const dates = Object.entries(datesOf(cause)).map(([key, date]) => ` --${key.replace("_", "-")} ${date}`).join("");
  return `metadag accept -s ${quoted(cause.selector)}${dates} --test ${quoted(testOf(cause).label)} --reason "..."`;
}

function acceptButton(cause) {
  const onclick = () => {
    toAccept = cause;
    const rows = cause.rows ? `, ${counted(cause.rows, "failing row")}` : "";
    const all = cause.days ? "" : " It belongs to no day, so all present failures of this test are accepted.";
    byId("accept-what").textContent = `${placeLabel(cause.model, cause.days)}: ${cause.test ? cause.test.label : KIND_WORDS[cause.kind]}${rows}.${all}`;
    acceptForm.reset();
    acceptForm.elements.reason.setCustomValidity("");
    byId("accept-outcome").replaceChildren();
    byId("accept-close").textContent = "Cancel";
    byId("accept-submit").disabled = false;
    acceptDialog.showModal();
  };
  return Object.assign(make("button", "", "Accept"), { type: "button", onclick });
}

// The run would refuse the same reasons, but only after it has started. `maxlength` would cut a pasted one in silence.
function problemOf(reason) {
  const length = [...reason].length;
  if (!/[\p{L}\p{N}]/u.test(reason)) return "Say why the failure may flow on.";
  return length > LONGEST_REASON ? `It has ${counted(length, "character")}. Keep it within ${LONGEST_REASON.toLocaleString("en")}.` : "";
}

function listenToAcceptForm(source) {
  const [{ reason }, button, outcome] = [acceptForm.elements, byId("accept-submit"), byId("accept-outcome")];
  reason.oninput = () => reason.setCustomValidity(problemOf(reason.value.trim()));
  byId("accept-close").onclick = () => acceptDialog.close();
  acceptForm.onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    // dbt's name is that of one test. A label such as `unique` would also choose others.
    const accept = { model: toAccept.model, ...datesOf(toAccept), test: testOf(toAccept).name, reason: reason.value.trim() };
    try {
      outcome.replaceChildren(...queued(await source.trigger({ accept }), source));
      byId("accept-close").textContent = "Close";
    } catch (error) {
      outcome.textContent = error.message;
      button.disabled = false;
    }
  };
}

function describeAcceptances(model, ranges, days) {
  const isFlagged = ranges.some((range) => range.flags.includes("accepted"));
  const found = isFlagged ? model.accepted.filter((one) => touches(one.days, secondsOf(days))) : [];
  const cards = found.slice(0, MOST_LISTED).map((one) => {
    const facts = make("dl", "");
    const fact = factsInto(facts);
    const isOfTest = !Object.values(ACCEPTED_AS).includes(one.test);
    fact(isOfTest ? "Test" : "Despite", one.test, isOfTest && one.rows && `, up to ${counted(one.rows, "failing row")}`);
    fact("Accepted by", one.by);
    fact("When", moment(one.at));
    fact("Reason", one.reason);
    return make("div", "piece", make("b", "", placeLabel(model.model, one.days)), facts);
  });
  return [...cards, found.length > MOST_LISTED ? make("p", "quiet", `and ${found.length - MOST_LISTED} more`) : ""];
}
